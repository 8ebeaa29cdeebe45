"""The estimate of a compiled step, on programs small enough to work out by hand."""

import pytest

from nguni_jax.plan.roofline import estimate
from nguni_jax.plan.targets import find_target

H100 = find_target("H100").device
FLOPS, BYTES = 0.8 * 989e12, 0.9 * 3.35e12
MEGA = 1000 * 1000

PROGRAM = """
%update (stack: f32[10,1000,1000], layer: bf16[1,1000,1000], at: s32[]) -> f32[10,1000,1000] {
  %stack = f32[10,1000,1000]{2,1,0} parameter(0)
  %layer = bf16[1,1000,1000]{2,1,0} parameter(1)
  %at = s32[] parameter(2)
  %wide = f32[1,1000,1000]{2,1,0} convert(%layer)
  ROOT %new = f32[10,1000,1000]{2,1,0} dynamic-update-slice(%stack, %wide, %at, %at, %at)
}

%body (state: ()) -> () {
  %stack = f32[10,1000,1000]{2,1,0} get-tuple-element(%state), index=0
  %layer = bf16[1,1000,1000]{2,1,0} get-tuple-element(%state), index=1
  %at = s32[] get-tuple-element(%state), index=2
  %square = bf16[4000,4000]{1,0} get-tuple-element(%state), index=3
  KERNEL
}

ENTRY %step (state: ()) -> () {
  ROOT %loop = () while(%state), condition=%more, body=%body, backend_config={"known_trip_count":{"n":"7"}}
}
"""
STACK = "f32[10,1000,1000]{2,1,0}"
UPDATE = "(%stack, %layer, %at), kind=kLoop, calls=%update"


@pytest.mark.parametrize(
    ("kernel", "seconds", "collective_bytes"),
    [
        (f"{STACK} copy(%stack)", 80 * MEGA / BYTES, 0),
        (f"{STACK} fusion{UPDATE}", 6 * MEGA / BYTES, 0),
        (f"(({STACK}, bf16[1,1000,1000]{{2,1,0}}, s32[]), {STACK}, u32[]) fusion-start{UPDATE}", 6 * MEGA / BYTES, 0),
        (
            "(bf16[4000,4000]{1,0}, s8[99999999]{0}) custom-call(%square, %square), "
            '{"lhs_contracting_dimensions":["1"]}',
            2 * 4000**3 / FLOPS,
            0,
        ),
        (f"{STACK} all-reduce-start(%stack), to_apply=%add", 0, 40 * MEGA),
    ],
)
def test_each_kernel_in_a_loop_costs_its_traffic_or_its_arithmetic(kernel, seconds, collective_bytes):
    found = estimate(PROGRAM.replace("KERNEL", f"%kernel = {kernel}"), H100, "bfloat16")
    assert found == (pytest.approx(7 * seconds, rel=1e-5), 7 * collective_bytes)


@pytest.mark.parametrize(("name", "teraflops"), [("H100", 67), ("A100", 19.5), ("RTX4090", 82.6), ("V100", 15.7)])
def test_a_cards_float32_peak_is_its_data_sheets(name, teraflops):
    assert find_target(name).device.flops_a_second("float32") == pytest.approx(teraflops * 1e12, rel=0.01)

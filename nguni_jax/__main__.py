from nguni_jax.cli.main import main

main()

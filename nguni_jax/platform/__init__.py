"""Deals with the machine: messages, paths, hosts, devices and where arrays live."""

# The firmware throttles from 80 °C, and no trip point says so.
version: 1
extends: adaptive
thermal:
  limit: 80 °C

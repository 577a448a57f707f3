"""Fitting a device to measured times. docs/calibration.md describes the method."""

from tiletune.tuner.calibration.validation import Calibration, Errors, calibrate

__all__ = ["Calibration", "Errors", "calibrate"]

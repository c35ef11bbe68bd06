"""Separation of sound: recording -> time-frequency tiles -> directions -> filter."""

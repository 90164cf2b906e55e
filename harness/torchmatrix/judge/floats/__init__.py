"""The verdict on floating-point outputs, value by value."""

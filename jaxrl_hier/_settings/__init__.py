"""Settings: their bounded types, references to code, and how layers of them become dataclasses."""

import os

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"  # Haystack reads it once, when it is first imported

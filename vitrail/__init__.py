"""From medical images and a spreadsheet to a gated, monitored Vision Transformer."""

import gc
import os

__version__ = "0.1.0"

# Each library reads its switch when first imported, so these must come before any of them.
os.environ.update(
    DO_NOT_TRACK="1",
    DVC_NO_ANALYTICS="1",
    FLWR_TELEMETRY_ENABLED="0",
    GX_ANALYTICS_ENABLED="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    ORT_DISABLE_TELEMETRY="1",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
    RAY_USAGE_STATS_ENABLED="0",
)
# Its default of seven, with ever longer waits, would hide an outage for minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
# The libraries make millions of lasting objects, which the default would search again and again.
gc.set_threshold(20_000, 10, 20)

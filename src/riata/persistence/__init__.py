"""Model files: JSON that holds data only. docs/model-files.md describes the format."""

from riata.persistence.container import wrap_content_errors
from riata.persistence.convert import SavedModel, read_model, save_model

__all__ = ["SavedModel", "read_model", "save_model", "wrap_content_errors"]

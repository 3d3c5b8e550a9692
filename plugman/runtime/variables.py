from plugman.model.variables import as_text

__all__ = ["as_text"]

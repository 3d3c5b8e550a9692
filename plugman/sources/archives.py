from plugman.model.archives import measure_tar, read_tar, read_zip, sole_folder

__all__ = ["measure_tar", "read_tar", "read_zip", "sole_folder"]

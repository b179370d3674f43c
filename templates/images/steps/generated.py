"""Finds the modules that the build of an editable package wrote beside its code, such as `_version.py`.

The job imports the package from the base folder, which the build never writes to. So the image has them, below
/opt/generated and under the same path. A module that the base folder has comes first.
"""

import sys
from importlib.machinery import PathFinder


class GeneratedModules:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, ["/opt/generated" + folder for folder in path or sys.path])


sys.meta_path.append(GeneratedModules)

"""Maps a function over the cluster, in an image with a package that the login node lacks: python cows.py

If this program dies, the calls go on, and "python cows.py speak" collects their results.
"""

import sys

from gateway import Executor


def speak(number: int) -> str:
    import cowsay

    return str(cowsay.get_output_string("cow", f"{number} squared is {number**2}"))


if sys.argv[1:]:
    print(*(future.result() for future in Executor.attach(sys.argv[1])), sep="\n")
else:
    image = "python:{}.{}-slim".format(*sys.version_info)
    with Executor(image=image, build={"pip": ["cowsay"]}, max_workers=2) as executor:
        print(*executor.map(speak, range(6)), sep="\n")

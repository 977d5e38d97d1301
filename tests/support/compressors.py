import gzip
import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSORS = {"gzip": lambda data: gzip.compress(data, mtime=0), "zstd": zstd.compress}

"""Checks a server's certificate by the same rules on every version of Python."""

import ssl


def client_context(ca_file: str | None) -> ssl.SSLContext:
    """Accepts what Go and Java clients accept.

    Python 3.13 would refuse a CA that lacks a key identifier, as those of older EKS clusters do. Earlier versions
    would refuse an intermediate CA that is given without its root.
    """
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context

#!/bin/bash
# Runs the transport's and the server's tests with other versions of libcurl and libmicrohttpd, from conda-forge.
# Each argument is one set of packages, with commas between them. The debug build is used as it is: both libraries
# keep their binary interface, so the loader only has to find the other copies first.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v micromamba >/dev/null; then
    echo "This needs micromamba on the PATH, to fetch libcurl and libmicrohttpd from conda-forge." >&2
    echo "It is one program, with nothing to set up: see https://mamba.readthedocs.io" >&2
    exit 1
fi

for set in "${@:?usage: test-libraries.sh PACKAGE=VERSION[,PACKAGE=VERSION]...}"; do
    prefix=$PWD/.build/libraries/${set//[=,]/-}
    IFS=, read -ra packages <<<"$set"
    if [[ ! -f $prefix/installed ]]; then
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
        touch "$prefix/installed"
    fi

    echo "Testing with ${packages[*]}"
    loaded=$(LD_LIBRARY_PATH=$prefix/lib ldd .build/debug/netqueued)
    for library in libcurl libmicrohttpd; do
        if [[ $loaded != *"=> $prefix/lib/$library."* ]]; then
            echo "netqueued does not load the $library in $prefix" >&2
            exit 1
        fi
    done
    LD_LIBRARY_PATH=$prefix/lib .build/debug/netqueuePackageTests.xctest --testing-library swift-testing \
        --filter 'NetQueueCurlTests|NetQueueHTTPServerTests'
    NETQUEUE_BIN=.build/debug NETQUEUE_LIBRARIES=$prefix/lib .build/venv/bin/pytest --numprocesses 4 \
        Tests/EndToEnd/test_{tls,http2,proxies,connections,server_limits}.py
done

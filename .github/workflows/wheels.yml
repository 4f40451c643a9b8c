# Builds and tests the wheels and the source distribution. pyproject.toml has cibuildwheel's settings.
name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5

      - uses: actions/checkout@v5
        with:
          repository: nothings/stb
          ref: f75e8d1cad7d90d72ef7a4661f1b994ef78b4e31
          path: build-sources/stb
      - uses: actions/checkout@v5
        with:
          repository: KhronosGroup/OpenCL-Headers
          ref: v2024.10.24
          path: build-sources/opencl
      - uses: actions/checkout@v5
        with:
          repository: microsoft/onnxruntime
          ref: v1.24.2
          sparse-checkout: include
          path: build-sources/onnxruntime
      - name: Gather the headers
        run: |
          mkdir build-headers
          cp -R build-sources/stb/*.h build-sources/opencl/CL \
            build-sources/onnxruntime/include/onnxruntime build-headers

      - name: Install GCC and the command's libraries on Windows
        if: runner.os == 'Windows'
        id: msys2
        uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          pacboy: >-
            gcc:p ninja:p pkgconf:p jansson:p libexif:p libjpeg-turbo:p libpng:p libsamplerate:p
            libsndfile:p libtiff:p libwebp:p minizip:p
      - name: Put them on the path
        if: runner.os == 'Windows'
        env:
          MSYS2: ${{ steps.msys2.outputs.msys2-location }}
        run: printf '%s\\ucrt64\\bin\n' "$MSYS2" >>"$GITHUB_PATH"

      - uses: pypa/cibuildwheel@v4.4.0
        env:
          CMAKE_INCLUDE_PATH: ${{ github.workspace }}/build-headers
          MACOSX_DEPLOYMENT_TARGET: "15.0" # that of Homebrew's libraries on these runners

      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.runner }}
          path: wheelhouse/*.whl

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*.tar.gz

# Shared by the other scripts, which source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() { printf '%s\n' "$*" >&2; }

# Installs those of the named Debian packages that are missing.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        say "This system has no apt-get. If a later step fails, install its equivalents of: $*"
        return
    fi
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing: ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    "${apt[@]}" update </dev/null >&2 || say "Some package lists could not be updated; trying anyway."
    if ! "${apt[@]}" install -y --no-install-recommends "${missing[@]}" </dev/null >/dev/null; then
        say "That failed. As root, run: apt-get install ${missing[*]}"
        return 1
    fi
}

# Adds to `settings` what builds the WebGPU plug-in. Debian has no wgpu-native, so conda-forge's is used.
use_wgpu() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/weir/wgpu
    install_packages libvulkan-dev
    settings+=(-DWEIR_WEBGPU=ON)
    if ! command -v micromamba >/dev/null; then
        say "Without micromamba, give the folder of wgpu-native 27 as -DCMAKE_PREFIX_PATH=FOLDER."
        return
    fi
    [[ -f $prefix/lib/libwgpu_native.so ]] || micromamba create -q -y -p "$prefix" -c conda-forge wgpu-native=27 webgpu-headers >&2
    settings+=("-DCMAKE_PREFIX_PATH=$prefix")
}

# Sets `cuda` and `settings` from [--no-cuda] [--webgpu] [-DSETTING=VALUE...].
read_build_arguments() {
    local argument
    cuda=OFF settings=()
    if command -v nvcc >/dev/null; then cuda=ON; fi
    for argument; do
        case $argument in
        --no-cuda) cuda=OFF ;;
        --webgpu) use_wgpu ;;
        -D*) settings+=("$argument") ;;
        *)
            say "usage: $0 [--no-cuda] [--webgpu] [-DSETTING=VALUE...]"
            exit 2
            ;;
        esac
    done
    settings=("-DWEIR_CUDA=$cuda" "${settings[@]}")
}

# Builds the CMake tree $1, with any further arguments as its settings.
build_tree() {
    local tree=$1 log
    shift
    install_packages build-essential ca-certificates cmake ninja-build pkg-config \
        libcurl4-openssl-dev libedit-dev libmicrohttpd-dev libpcre2-dev libssl-dev libutf8proc-dev \
        libgif-dev libjpeg-dev libpng-dev libwebp-dev
    log=$(cmake -S "$root" -B "$tree" -G Ninja "$@" 2>&1) || { say "$log"; return 1; }
    cmake --build "$tree" </dev/null >&2
}

# Puts the implementations that the tests compare against, and the Python linters, first on PATH. They live
# in the user's cache. conda-forge has them all; PyPI lacks llama.cpp, whose tests are then skipped.
use_test_tools() {
    local libraries=(transformers==5.17.0 gguf jinja2 librosa numpy pillow protobuf pytest sentencepiece torchvision)
    local from_pypi=(anthropic jsonschema markdown-it-py ollama onnx onnx-ir onnxruntime onnxruntime-genai==0.18.0 onnxscript openai pydantic pytest-xdist ruff==0.17.8 mypy==2.5.0)
    # The reference for what transformers lacks. The tests use none of what it would install beside itself.
    local alone=(mlx==0.32.5 mlx-cpu==0.32.5 mlx-vlm==0.8.6)
    local tools=${XDG_CACHE_HOME:-$HOME/.cache}/weir/test-tools
    local wanted="${libraries[*]} ${from_pypi[*]} ${alone[*]}"
    if [[ $(cat "$tools/installed" 2>/dev/null) != "$wanted" ]]; then
        say "Installing in $tools: PyTorch $wanted"
        rm -rf "$tools"
        if command -v micromamba >/dev/null; then
            micromamba create -q -y -p "$tools" -c conda-forge python=3.12 pip pytorch-cpu llama.cpp "${libraries[@]}" >&2
        else
            install_packages python3-venv
            python3 -m venv "$tools"
            "$tools/bin/python" -m pip install -q torch "${libraries[@]}" >&2
        fi
        "$tools/bin/python" -m pip install -q "${from_pypi[@]}" >&2
        "$tools/bin/python" -m pip install -q --no-deps "${alone[@]}" >&2 || say "Going on without mlx-vlm."
        echo "$wanted" >"$tools/installed"
    fi
    export PATH=$tools/bin:$PATH
}

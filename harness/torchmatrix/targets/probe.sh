# Says what kind of machine this is. Any POSIX shell reads it from its input.
{
    say() { printf 'torchmatrix:%s %s\n' "$1" "$2"; }
    PATH=$PATH:/usr/local/bin:/opt/homebrew/bin:/usr/sbin
    say host "$(uname -n)"
    say system "$(uname -s)"
    say machine "$(uname -m)"
    say bits "$(getconf LONG_BIT)"
    say libc "$(getconf GNU_LIBC_VERSION || for libc in /lib*/libc.so.6 /lib/*/libc.so.6; do "$libc"; done | head -n 1)"
    say macos "$(sw_vers -productVersion)"
    say cpu "$(sysctl -n machdep.cpu.brand_string || lscpu | sed -n 's/^Model name: *//p' | head -n 1)"
    for name in g++ gcc clang++ clang c++ cc; do
        "$name" --version >/dev/null && say linker "$name"
    done
    for name in python3 python3.7 python3.8 python3.9 python3.10 python3.11 python3.12 python3.13 python3.14 python3.15; do
        found=$("$name" -I -c '
import ctypes, platform, sys, sysconfig
assert platform.python_implementation() == "CPython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
assert sys.version_info >= (3, 7)
print(platform.machine(), "%d.%d" % sys.version_info[:2], sys.executable)') && say python "$found"
    done
    say end
    exit
} 2>/dev/null </dev/null

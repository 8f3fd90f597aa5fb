#!/bin/sh
# build.sh FOLDER [FLAG...]: compiles the libraries into FOLDER with $CC, for npm and for pip alike.
# $HOST_CC is for a cross build. A program that has an old library open keeps it.
set -eu
native=$(dirname "$0")
out=$1
shift
cc=${CC:-cc}
work=$out/partial.$$
mkdir -p "$work" "$out/preload"
trap 'rm -rf "$work"' EXIT

macros=$($cc -E -dM -include limits.h -x c /dev/null)
has() { case $macros in *"#define $1 "*) ;; *) return 1 ;; esac; }
# -O2 is more than speed here: see on_dlopen.
set -- -std=gnu11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -shared -fPIC -fvisibility=hidden -pthread "$@" -O2
linking="-Wl,-z,nodelete -ldl"
has __APPLE__ && linking="-undefined dynamic_lookup"

if has __linux__; then
  # glibc puts its name for the processor in place of $PLATFORM in LD_PRELOAD. musl does not, and so leaves
  # glibc's library alone. A Makefile or an eval that expands the variable again leaves LATFORM, or nothing.
  own=any foreign=
  if has __GLIBC__ && has __x86_64__; then
    own="x86_64 haswell xeon_phi" foreign="i586 i686 v7l v8l aarch64"
  elif has __GLIBC__ && has __aarch64__; then
    own=aarch64 foreign="i586 i686 v7l v8l x86_64 haswell xeon_phi"
  fi
  $cc "$@" "$native/preload/preload.c" "$native/preload/loader.c" $linking -o "$work/preload"
  ${HOST_CC:-$cc} "$native/preload/empty.c" -o "$work/empty"
  for platform in $own; do cp "$work/preload" "$work/fairgate-$platform.so"; done
  [ "$own" = any ] || for left in LATFORM ""; do cp "$work/preload" "$work/fairgate-$left.so"; done
  for platform in $foreign; do "$work/empty" "$platform" >"$work/fairgate-$platform.so"; done
  mv -f "$work"/fairgate-*.so "$out/preload"
fi

$cc "$@" "$native"/queue/*.c "$native"/sync/*.c "$native"/extension/*.c "$native"/run/*.c "$native"/node/*.c \
  $linking -o "$work/fairgate.so"
mv -f "$work/fairgate.so" "$out"

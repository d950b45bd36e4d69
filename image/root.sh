#!/bin/sh
# Assembles the file system of one image, for the Dockerfile and for `make images`.
# Usage: root.sh PROGRAM CA_BUNDLE ROOT
set -eu
program=$1 bundle=$2 root=$3
# Everything must be readable to any user id, as OpenShift assigns one.
umask 022

install -D "$program" "$root/app/$(basename "$program")"
# The loader and the libraries keep their paths, which the program and the loader have built in.
needed=$(ldd "$program")
for library in $(echo "$needed" | grep -o '/[^ ]*'); do
    install -D "$library" "$root$library"
done
install -D -m 644 "$bundle" "$root/etc/ssl/certs/ca-certificates.crt"
echo 'nonroot:x:65532:65532::/:/sbin/nologin' > "$root/etc/passwd"
echo 'nonroot:x:65532:' > "$root/etc/group"
echo 'hosts: files dns' > "$root/etc/nsswitch.conf"

#!/usr/bin/env bash
# Runs a program on an emulated Ice Lake, which has AVX-512 with VNNI: LINUX=vmlinuz bochs.sh PROGRAM [ARGUMENT...]
# The machine has only that program, its libraries, $POPFIT_SIMD and, as its current folder, any $FILES folder.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{root/{bin,dev,proc,tmp,files},disc/isolinux}

cp "$1" "$work/root/bin/program"
cp /bin/busybox "$work/root/bin"
ldd "$1" | grep -o '/[^ ]*' | xargs cp --dereference --parents --target-directory "$work/root"
[[ -z ${FILES:-} ]] || cp -rL "$FILES"/. "$work/root/files"
cp "$LINUX" "$work/disc/vmlinuz"
shift
cat > "$work/root/init" <<END
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
cd /files
${POPFIT_SIMD:+POPFIT_SIMD=$POPFIT_SIMD} program ${@@Q}
echo "exit status \$?"
sleep 1
poweroff -f
END
chmod +x "$work/root/init"

cd "$work"
(cd root && find . | cpio --create --format newc --quiet) > disc/initrd
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc/isolinux
echo 'default /vmlinuz initrd=/initrd console=ttyS0,115200 quiet mitigations=off noxsaves clearcpuid=xsaves,xsavec' \
    > disc/isolinux/isolinux.cfg
xorriso -as mkisofs -quiet -o disc.iso -b isolinux/isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table disc
cat > bochsrc <<END
cpu: model=corei7_icelake_u, ips=200000000
memory: guest=1536, host=1536
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
sound: driver=dummy
log: /dev/null
panic: action=fatal
END
# Debian's Bochs starts in its debugger, and wants a terminal. Powering off counts as a failure there.
echo continue > commands
touch console
TERM=vt100 script --quiet --command 'bochs -q -rc commands' /dev/null > /dev/null < /dev/null &
tail --follow --lines +1 --pid $! console
grep --quiet '^exit status 0' console

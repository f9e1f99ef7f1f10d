# Read by verbway.js before Node starts for `verbway run`. Node resets ignored signals and raises the limit on open files,
# and this shell drops variables such as exported functions. agent/run/caller.ts gives all that back to the command.
_VERBWAY_CALLER=$(
    PATH=/usr/bin:/bin
    ulimit -Sn
    grep SigIgn /proc/self/status
    # One variable holds 128 KiB.
    packed=$({ gzip -1 | base64 -w0; } </proc/self/environ) && [ ${#packed} -lt 130000 ] && echo "$packed"
) 2>/dev/null && unset NODE_OPTIONS
export _VERBWAY_CALLER

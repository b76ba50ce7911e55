#!/usr/bin/env bash
# The status page in Chromium.
# shellcheck source=server.sh
source "${0%/*}/server.sh"

serve
browse 3 --dump-dom --enable-logging=stderr >page.html 2>browser.log || fail "$(<browser.log)"
sed -i '/<script>/,$d' page.html

expect 0 'badge good">ready<' cat page.html
expect 0 '>1 Mb/s<' cat page.html
expect 0 '>the server is slow<' cat page.html
expect 0 'denied 5' cat page.html
expect 0 'symbol_error 2' cat page.html
expect 0 '<polyline points="[0-9.,]+ [0-9.,]+' cat page.html
expect 0 '<h2>&lt;img src=x' cat page.html
expect 0 '>&lt;img src=x[^<]* → nqn.2014-08.org.example:disk<' cat page.html
expect 0 '>400 KiB</td>.*>3 ms</td>.* s, server<' cat page.html
expect 0 '>192.0.2.2</td>.*>192.0.2.20</td>.*>2 kb/s<' cat page.html
expect 0 '<b>4711</b></td><td>3</td><td>6</td><td>24 kb/s<.*>node1<.*>solver\[10\]<.*>draining<' cat page.html
expect 0 'process">&lt;img src=x' cat page.html
# Chromium logs a CONSOLE line for a script error, and for any attempt to load from another site.
expect 1 '^0$' grep -c CONSOLE browser.log

query='?filter=192.0.2.16/28' browse 1 --dump-dom >page.html 2>browser.log || fail "$(<browser.log)"
expect 0 '<td>192.0.2.20</td>' cat page.html
expect 1 '^0$' grep -c '<td>192.0.2.2</td>' page.html

#!/bin/sh
# Rows go to /dev/null, so that the only output is "ok" or an error.
sed -u 's/.*/.output \/dev\/null\n&;\n.output\n.print ok/' | sqlite3 ${EXTENSION:+-cmd ".load '$EXTENSION'"} "$1" 2>&1

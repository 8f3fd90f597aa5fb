use strict;
use DBI;

$| = 1;
# The driver would otherwise turn each BEGIN into BEGIN IMMEDIATE by itself.
my $db = DBI->connect("dbi:SQLite:$ARGV[0]", "", "", { RaiseError => 1, sqlite_use_immediate_transaction => 0 });
if ($ENV{EXTENSION}) {
    $db->sqlite_enable_load_extension(1); $db->do("SELECT load_extension(?)", undef, $ENV{EXTENSION});
}

while (my $line = <STDIN>) {
    print eval { $db->selectall_arrayref($_) for split /;/, $line; "ok\n" } // $@;
}

"""Many processes, each reading and then writing one counter."""

import os
import sqlite3
import sys
import unittest

from support import Case, crowd

COUNT = """
    import sqlite3, sys, fairgate
    def work(index):
        conn = fairgate.connect(sys.argv[1], {options})
        for _ in range({times}):
            {begin}
            (value,), = conn.execute("SELECT v FROM t").fetchall()
            conn.execute("UPDATE t SET v = ?", [value + 1])
            conn.commit()
        conn.close()
"""


class Counter(Case):
    def count(self, processes, times, options="", begin='conn.execute("BEGIN")', **env):
        self.write(0)
        self.output(self.spawn(crowd(processes, COUNT.format(**locals())), env=env))
        self.assertEqual(self.values(), [processes * times])

    def test_twenty_processes_make_fifty_deferred_transactions_each(self):
        self.count(20, 50)
        self.assertTrue(os.path.exists(f"{self.file}-queue"))

    def test_stock_sqlite_fails_such_a_transaction_at_any_timeout(self):
        conn = self.stock(timeout=3600)
        conn.execute("BEGIN")
        conn.execute("SELECT v FROM t").fetchall()
        self.write(0)
        self.assertRaisesRegex(sqlite3.OperationalError, "locked", conn.execute, "UPDATE t SET v = 1")

    def test_it_is_exact_with_savepoints(self):
        self.count(8, 25, "isolation_level=None", 'conn.execute("SAVEPOINT a")')

    @unittest.skipIf(sys.version_info < (3, 12), "autocommit is new in 3.12")
    def test_it_is_exact_with_autocommit_off(self):
        self.count(8, 25, "autocommit=False", "")

    def test_it_is_exact_in_direct_mode(self):
        self.count(8, 25, FAIRGATE="off")
        self.assertFalse(os.path.exists(f"{self.file}-queue"))

    def test_exclusive_makes_a_read_before_the_transaction_safe(self):
        work = """
            import sys, fairgate
            def work(index):
                conn = fairgate.connect(sys.argv[1])
                for _ in range(25):
                    with conn.exclusive(), conn:
                        (value,), = conn.execute("SELECT v FROM t").fetchall()
                        conn.execute("UPDATE t SET v = ?", [value + 1])
                conn.close()
        """
        self.write(0)
        self.output(self.spawn(crowd(8, work)))
        self.output(self.spawn(crowd(8, work), env={"FAIRGATE": "off"}))
        self.assertEqual(self.values(), [400])

"""SQLAlchemy, Django, aiosqlite, gevent and diskcache, unedited, under `fairgate run`."""

import os
from importlib.util import find_spec

from support import Case, crowd, needs, until


class Libraries(Case):
    def count(self, work, processes=10, each=20):
        self.write(0)
        self.output(self.spawn(crowd(processes, work), run=True))
        self.assertEqual(self.values(), [processes * each])

    @needs("SQLAlchemy", find_spec("sqlalchemy"))
    def test_sqlalchemy_sessions_read_and_then_write(self):
        self.count("""
            import sys, warnings
            from sqlalchemy import Column, Integer, create_engine, event
            from sqlalchemy.orm import Session, declarative_base
            class Counter(declarative_base()):
                __tablename__ = "t"
                id = Column(Integer, primary_key=True)
                v = Column(Integer)
            engine = create_engine(f"sqlite:///{sys.argv[1]}", future=True)
            # sqlite3 would begin only at the first write.
            event.listen(engine, "begin", lambda conn: conn.exec_driver_sql("BEGIN"))
            def work(index):
                for _ in range(20):
                    with Session(engine) as session, session.begin():
                        session.get(Counter, 1).v += 1
        """)

    @needs("Django", find_spec("django"))
    def test_django_atomic_blocks_read_and_then_write(self):
        self.count("""
            import sys, django
            from django.conf import settings
            database = {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}
            settings.configure(DATABASES={"default": database})
            django.setup()
            from django.db import models, transaction
            class Counter(models.Model):
                id = models.IntegerField(primary_key=True)
                v = models.IntegerField()
                class Meta:
                    app_label, db_table = "app", "t"
            def work(index):
                for _ in range(20):
                    with transaction.atomic():
                        counter = Counter.objects.get(id=1)
                        counter.v += 1
                        with transaction.atomic():
                            counter.save()
        """)

    @needs("aiosqlite", find_spec("aiosqlite"))
    def test_aiosqlite_tasks_read_and_then_write(self):
        self.count("""
            import asyncio, sys, aiosqlite
            async def task():
                async with aiosqlite.connect(sys.argv[1]) as db:
                    for _ in range(10):
                        await db.execute("BEGIN")
                        (value,), = await db.execute_fetchall("SELECT v FROM t")
                        await db.execute("UPDATE t SET v = ?", [value + 1])
                        await db.commit()
            async def main():
                await asyncio.gather(task(), task())
            def work(index):
                asyncio.run(main())
        """)

    @needs("aiosqlite", find_spec("aiosqlite"))
    def test_a_synchronous_write_does_not_stall_behind_aiosqlite(self):
        holder = self.spawn_holder()
        program = """
            import asyncio, sqlite3, sys, aiosqlite
            async def queued(db):
                await db.execute("REPLACE INTO t (v) VALUES ('queued')")
                await db.commit()
            async def main():
                async with aiosqlite.connect(sys.argv[1]) as db, aiosqlite.connect(sys.argv[1]) as other:
                    task = asyncio.gather(queued(db), queued(other))
                    await asyncio.to_thread(sys.stdin.readline)
                    conn = sqlite3.connect(sys.argv[1], isolation_level=None)
                    conn.execute("INSERT INTO t (v) VALUES ('blocking')")
                    await task
            asyncio.run(main())
        """
        child = self.spawn(program, run=True)
        self.until_waiting(2)
        print(file=child.stdin, flush=True)
        # aiosqlite's two stand aside, which leaves one.
        self.until_waiting(1)
        self.output(holder)
        self.output(child)
        self.assertEqual(self.values(), ["holder", "blocking", "queued"])

    @needs("SQLAlchemy", find_spec("sqlalchemy"))
    def test_two_sqlalchemy_sessions_of_one_thread_both_read(self):
        program = """
            import sys
            from sqlalchemy import create_engine, event, text
            from sqlalchemy.orm import Session
            engine = create_engine(f"sqlite:///{sys.argv[1]}", future=True)
            event.listen(engine, "begin", lambda conn: conn.exec_driver_sql("BEGIN"))
            with Session(engine) as first, Session(engine) as second:
                print(*[each.scalar(text("SELECT count(*) FROM t")) for each in (first, second)])
                second.execute(text("INSERT INTO t (v) VALUES (1)"))
                second.commit()
        """
        self.assertEqual(self.output(self.spawn(program, run=True)), "0 0")
        self.assertEqual(self.values(), [1])

    @needs("gevent", find_spec("gevent"))
    def test_two_greenlets_that_read_yield_and_write_end_as_on_stock_sqlite3(self):
        program = """
            from gevent import monkey; monkey.patch_all()
            import sqlite3, sys, gevent
            def work():
                conn = sqlite3.connect(sys.argv[1], timeout=600)
                while True:
                    try:
                        with conn:
                            conn.execute("BEGIN")
                            (value,), = conn.execute("SELECT v FROM t").fetchall()
                            gevent.sleep(0)
                            conn.execute("UPDATE t SET v = ?", [value + 1])
                        return conn.close()
                    except sqlite3.OperationalError as error:
                        print(error)
            gevent.joinall([gevent.spawn(work), gevent.spawn(work)], raise_error=True)
        """
        self.write(0)
        self.make_queue()
        stock = self.output(self.spawn(program))
        for switch in ("", "off"):
            self.assertEqual(self.output(self.spawn(program, run=True, env={"FAIRGATE": switch})), stock)
        self.assertEqual(self.values(), [6])

    @needs("gevent", find_spec("gevent"))
    def test_a_program_patched_by_gevent_waits_out_its_first_collision_in_silence(self):
        program = """
            from gevent import monkey; monkey.patch_all()
            import sqlite3, subprocess, sys
            with sqlite3.connect(sys.argv[1]) as conn:
                conn.execute("INSERT INTO t (v) VALUES ('patched')")
            subprocess.run(["echo", "done"], check=True)
        """
        holder = self.spawn_holder()
        os.remove(f"{self.file}-queue")
        child = self.spawn(program, run=True)
        until(lambda: os.path.exists(f"{self.file}-queue"))
        self.output(holder)
        self.assertEqual(self.output(child), "done")
        self.assertEqual(self.values(), ["holder", "patched"])

    @needs("diskcache", find_spec("diskcache"))
    def test_diskcache_which_retries_on_the_errors_exact_text_counts_exactly(self):
        work = """
            import diskcache
            def work(index):
                with diskcache.Cache("cache") as cache:
                    for _ in range(25):
                        cache.incr("count", retry=True)
        """
        self.output(self.spawn(crowd(8, work), run=True))
        self.assertEqual(
            self.output(self.spawn("import diskcache; print(diskcache.Cache('cache')['count'])")), "200"
        )

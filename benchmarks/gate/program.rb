# A program that knows only Ruby's sqlite3. It has those steps of program.js that a crowd needs.
require "json"
require "sqlite3"

def now_ms = Process.clock_gettime(Process::CLOCK_REALTIME, :float_millisecond)

$stdout.sync = true
db = insert = writer = nil
written = 0
note = "x" * 100

$stdin.each_line do |line|
  message = JSON.parse(line)
  latencies = []
  case message["step"]
  when "open"
    db = SQLite3::Database.new(message["file"])
    db.busy_timeout = 60_000
    db.execute("PRAGMA synchronous = #{message["synchronous"]}")
    insert = db.prepare("INSERT INTO events (writer, number, note) VALUES (?, ?, ?)")
    writer = message["writer"]
  when "during"
    sleep([message["startAt"] - now_ms, 0].max / 1000.0)
    while (began = now_ms) < message["stopAt"]
      insert.execute!(writer, written, note)
      written += 1
      latencies << now_ms - began
    end
  end
  puts JSON.generate(written:, latenciesMs: latencies)
end

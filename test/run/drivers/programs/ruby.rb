require "sqlite3"

$stdout.sync = true
file, threads, handler = ARGV

connections = Array.new(threads.to_i) do
  db = SQLite3::Database.new(file)
  if ENV["EXTENSION"]
    db.enable_load_extension(true); db.load_extension(ENV["EXTENSION"])
  end
  # What Rails 8 sets, through the gem's `busy_handler_timeout=`. It lets other threads run while it sleeps.
  if handler == "handler"
    deadline = nil
    db.busy_handler do |count|
      now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
      if count.zero? then deadline = now + 30
      elsif now > deadline then next false
      else sleep(0.001)
      end
      true
    end
  end
  db
end

$stdin.each_line(chomp: true) do |line|
  # `Thread.pass` stands for the program's own work, during which another thread gets to run.
  connections.map { |db| Thread.new { line.split(";").each { |sql| db.execute(sql); Thread.pass } } }.each(&:join)
  puts "ok"
rescue SQLite3::Exception => error
  puts error.message
end

require "active_record"

$stdout.sync = true
ActiveRecord::Base.establish_connection(adapter: "sqlite3", database: ARGV[0], timeout: 30_000)
connection = ActiveRecord::Base.connection
if ENV["EXTENSION"]
  connection.raw_connection.tap { |db| db.enable_load_extension(true) }.load_extension(ENV["EXTENSION"])
end

$stdin.each_line(chomp: true) do |line|
  statements = line.split(";")
  if statements.first == "BEGIN"
    connection.transaction { statements[1..-2].each { |sql| connection.execute(sql) } }
  else
    statements.each { |sql| connection.execute(sql) }
  end
  puts "ok"
rescue ActiveRecord::StatementInvalid => error
  puts error.message
end

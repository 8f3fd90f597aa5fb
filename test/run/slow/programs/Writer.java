import java.sql.*;
import java.util.*;
import java.util.concurrent.*;

public class Writer {
  static Void run(Connection db, String line) throws SQLException {
    for (String sql : line.split(";")) {
      try (Statement statement = db.createStatement()) {
        statement.execute(sql);
      }
    }
    return null;
  }

  public static void main(String[] args) throws Exception {
    String path = System.getenv("EXTENSION");
    List<Connection> connections = new ArrayList<>();
    while (connections.size() < Integer.parseInt(args[1])) {
      Connection db = DriverManager.getConnection("jdbc:sqlite:" + args[0] + (path == null ? "" : "?enable_load_extension=true"));
      if (path != null) run(db, "SELECT load_extension('" + path + "')");
      connections.add(db);
    }
    ExecutorService threads = Executors.newFixedThreadPool(connections.size());
    for (Scanner lines = new Scanner(System.in); lines.hasNextLine(); ) {
      String line = lines.nextLine();
      List<Callable<Void>> tasks = new ArrayList<>();
      for (Connection db : connections) tasks.add(() -> run(db, line));
      try {
        for (Future<Void> result : threads.invokeAll(tasks)) result.get();
        System.out.println("ok");
      } catch (ExecutionException error) {
        System.out.println(error.getCause().getMessage());
      }
    }
    threads.shutdown();
  }
}

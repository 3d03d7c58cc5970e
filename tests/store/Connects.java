import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.sql.DriverManager;
import java.sql.SQLException;

/** Says, for each JDBC URL on standard input, whether its driver connects. */
public class Connects {
    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String url; (url = input.readLine()) != null; ) {
            try (var connection = DriverManager.getConnection(url)) {
                System.out.println("verdict connected");
            } catch (SQLException refusal) {
                System.out.println("verdict refused");
            }
        }
    }
}

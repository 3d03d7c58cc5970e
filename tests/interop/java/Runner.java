import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.InvocationTargetException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/**
 * Runs cases on request, so that one JVM serves a whole test run.
 *
 * <p>A request is the line "CLASS.METHOD ID URL". Its answer is "PASS", or "FAIL" and a trace. In
 * between, the case may write "ASK ACTION ARGUMENTS", and then waits for one line.
 */
public class Runner {
    private static final long CASE_SECONDS = 120;
    private static final BufferedReader INPUT =
            new BufferedReader(new InputStreamReader(System.in));

    public static void main(String[] arguments) throws Exception {
        for (String line = INPUT.readLine(); line != null; line = INPUT.readLine()) {
            String[] request = line.split(" ");
            System.out.println(verdict(request[0], request[1], request[2]));
        }
        // A stuck client thread must not keep the JVM alive.
        Runtime.getRuntime().halt(0);
    }

    static String ask(String... request) throws IOException {
        System.out.println("ASK " + String.join(" ", request));
        return INPUT.readLine();
    }

    private static String verdict(String name, String id, String url) throws Exception {
        String[] parts = name.split("\\.");
        Fixture fixture = (Fixture) Class.forName(parts[0]).getConstructor().newInstance();
        fixture.id = id;
        fixture.url = url;
        FutureTask<Void> task =
                new FutureTask<>(
                        () -> {
                            fixture.getClass().getMethod(parts[1]).invoke(fixture);
                            fixture.closeConnections();
                            return null;
                        });
        Thread worker = new Thread(task);
        worker.start();
        try {
            task.get(CASE_SECONDS, TimeUnit.SECONDS);
            return "PASS";
        } catch (TimeoutException stuck) {
            return failure("no result after " + CASE_SECONDS + " s", worker.getStackTrace());
        } catch (ExecutionException failed) {
            Throwable cause = failed.getCause();
            if (cause instanceof InvocationTargetException) cause = cause.getCause();
            return failure(cause.toString(), cause.getStackTrace());
        }
    }

    private static String failure(String why, StackTraceElement[] stack) {
        StringBuilder report = new StringBuilder("FAIL " + why.replaceAll("\\s+", " "));
        for (StackTraceElement frame : stack) {
            if (frame.getModuleName() == null) report.append("\tat ").append(frame);
        }
        return report.toString();
    }
}

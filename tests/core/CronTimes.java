import java.util.TimeZone;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.activemq.broker.scheduler.CronParser;

/** For each line "start count expression" of a file, the next times as ActiveMQ works them out. */
public class CronTimes {
    public static void main(String[] args) throws Exception {
        TimeZone.setDefault(TimeZone.getTimeZone(args[1]));
        for (String line : Files.readAllLines(Path.of(args[0]))) {
            String[] words = line.split(" ", 3);
            StringBuilder times = new StringBuilder();
            long time = Long.parseLong(words[0]);
            try {
                for (int n = Integer.parseInt(words[1]); n > 0; n--) {
                    time = CronParser.getNextScheduledTime(words[2], time);
                    times.append(time).append(' ');
                }
            } catch (RuntimeException refusal) {
                times.append("0");
            }
            System.out.println(times);
        }
    }
}

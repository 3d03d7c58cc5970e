import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.Deque;

/** As little of a STOMP 1.2 client as StompBench needs. Bodies are ASCII text. */
class StompClient implements AutoCloseable {
    private static final int PREFETCH = 1000;

    private final String id;
    private final Socket socket;
    private final InputStream input;
    private final OutputStream output;
    private final byte[] buffer = new byte[65_536];
    private int start;
    private int end;
    private final Deque<String> early = new ArrayDeque<>();

    StompClient(String id) throws IOException {
        this.id = id;
        socket = new Socket("127.0.0.1", Integer.parseInt(JmsBench.url));
        socket.setTcpNoDelay(true);
        socket.setSoTimeout(300_000);
        input = socket.getInputStream();
        output = new BufferedOutputStream(socket.getOutputStream(), 65_536);
        write("CONNECT\naccept-version:1.2\nhost:/\nheart-beat:0,0\nclient-id:" + id, "");
        await("CONNECTED");
    }

    void subscribe(String destination, boolean durable) throws IOException {
        String frame = "SUBSCRIBE\nreceipt:r\nack:client-individual\nid:" + id;
        frame += "\nactivemq.prefetchSize:" + PREFETCH + "\nprefetch-count:" + PREFETCH;
        frame += "\nconsumer-window-size:1048576";
        if (durable) frame += "\nactivemq.subscriptionName:s\ndurable:true\nauto-delete:false";
        write(frame + "\ndestination:" + destination, "");
        await("RECEIPT");
    }

    void send(String destination, boolean persistent, boolean confirmed) throws IOException {
        // RabbitMQ would take persistent:false for a property of the queue.
        String frame = "SEND\ndestination:" + destination + (persistent ? "\npersistent:true" : "");
        write(confirmed ? frame + "\nreceipt:r" : frame, JmsBench.BODY);
        if (confirmed) await("RECEIPT");
    }

    /** Receives one message, checks its body and acknowledges it. */
    void take() throws IOException {
        String frame = early.isEmpty() ? read() : early.poll();
        if (!frame.startsWith("MESSAGE") || !frame.endsWith(JmsBench.BODY))
            throw new AssertionError("expected a message, got " + frame);
        int ack = frame.indexOf("\nack:") + "\nack:".length();
        write("ACK\nid:" + frame.substring(ack, frame.indexOf('\n', ack)), "");
    }

    void disconnect() throws IOException {
        write("DISCONNECT\nreceipt:r", "");
        await("RECEIPT");
        if (!early.isEmpty()) throw new AssertionError(early.size() + " messages too many");
        // Some brokers free the client ID only after the receipt.
        socket.shutdownOutput();
        input.readAllBytes();
    }

    @Override
    public void close() throws IOException {
        socket.close();
    }

    private void await(String command) throws IOException {
        for (String frame = read(); !frame.startsWith(command); frame = read()) {
            if (!frame.startsWith("MESSAGE"))
                throw new AssertionError("expected " + command + ", got " + frame);
            early.add(frame);
        }
    }

    private void write(String head, String body) throws IOException {
        output.write((head + "\n\n" + body + "\0").getBytes(StandardCharsets.ISO_8859_1));
    }

    /** Output is flushed only when there is nothing left to read, so acks leave in batches. */
    private String read() throws IOException {
        while (true) {
            for (int at = start; at < end; at++) {
                if (buffer[at] != 0) continue;
                String frame = new String(buffer, start, at - start, StandardCharsets.ISO_8859_1);
                start = at + 1;
                return frame.stripLeading();
            }
            System.arraycopy(buffer, start, buffer, 0, end - start);
            end -= start;
            start = 0;
            output.flush();
            int count = input.read(buffer, end, buffer.length - end);
            if (count <= 0) throw new IOException("the broker closed the connection");
            end += count;
        }
    }
}

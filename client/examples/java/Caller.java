import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.StatusRuntimeException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.TimeUnit;
import toolfan.v1.ExecutorServiceGrpc;
import toolfan.v1.TurnRequest;
import toolfan.v1.TurnResult;

/** Reads a model's response from standard input, and prints the messages that answer it. */
public final class Caller {
  public static void main(String[] args) throws IOException {
    String server = args.length > 0 ? args[0] : "127.0.0.1:50051";
    String response = new String(System.in.readAllBytes(), StandardCharsets.UTF_8);
    ManagedChannel channel = ManagedChannelBuilder.forTarget(server).usePlaintext().build();
    try {
      // The server answers just before this deadline, with errors for the calls that are late.
      TurnResult result =
          ExecutorServiceGrpc.newBlockingStub(channel)
              .withDeadlineAfter(60, TimeUnit.SECONDS)
              .executeTurn(TurnRequest.newBuilder().setTurnJson(response).build());
      result.getMessagesJsonBytes().writeTo(System.out);
      System.out.println();
    } catch (StatusRuntimeException error) {
      // Without an idempotency key, sending the turn again could repeat a write.
      System.err.println(error.getMessage());
      System.exit(1);
    } finally {
      channel.shutdownNow();
    }
  }
}

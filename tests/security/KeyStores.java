import java.io.*;
import java.security.*;
import java.security.cert.*;
import java.util.*;
import javax.net.ssl.*;

/** Writes key stores as Java does, and says whom Java trusts by each. */
public class KeyStores {
    static char[] password;

    public static void main(String[] arguments) throws Exception {
        String folder = arguments[0] + "/";
        password = arguments[1].toCharArray();
        KeyStore broker = KeyStore.getInstance(new File(folder + "broker.p12"), password);
        var client = CertificateFactory.getInstance("X.509")
            .generateCertificate(new FileInputStream(folder + "client.crt"));
        for (String name : List.of("JKS", "JCEKS", "PKCS12", "PKCS12-legacy")) {
            if (name.endsWith("legacy")) {
                System.setProperty("keystore.pkcs12.keyProtectionAlgorithm", "PBEWithSHA1AndDESede");
                System.setProperty("keystore.pkcs12.certProtectionAlgorithm", "PBEWithSHA1AndRC2_40");
                System.setProperty("keystore.pkcs12.macAlgorithm", "HmacPBESHA1");
            }
            KeyStore store = KeyStore.getInstance(name.replace("-legacy", ""));
            store.load(null, null);
            store.setKeyEntry("broker", broker.getKey("broker", password),
                name.startsWith("J") ? arguments[2].toCharArray() : password,
                broker.getCertificateChain("broker"));
            store.setCertificateEntry("client", client);
            try (var out = new FileOutputStream(folder + name)) {
                store.store(out, password);
            }
            printTrusted(folder, name);
        }
        printTrusted(folder, "broker.p12");

        SSLEngine server = newContext("TLSv1.3").createSSLEngine();
        server.setUseClientMode(false);
        System.out.println("protocols " + String.join(" ", server.getEnabledProtocols()));
        System.out.println("suites " + String.join(" ", server.getSupportedCipherSuites()));
    }

    static SSLContext newContext(String protocol) throws Exception {
        SSLContext context = SSLContext.getInstance(protocol);
        context.init(null, null, null);
        return context;
    }

    static void printTrusted(String folder, String name) throws Exception {
        var factory = TrustManagerFactory.getInstance("PKIX");
        factory.init(KeyStore.getInstance(new File(folder + name), password));
        System.out.print(name);
        for (var each : ((X509TrustManager) factory.getTrustManagers()[0]).getAcceptedIssuers()) {
            System.out.print(" " + each.getSubjectX500Principal().getName());
        }
        System.out.println();
    }
}

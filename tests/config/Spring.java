import java.security.Security;
import org.bouncycastle.jce.provider.BouncyCastleProvider;
import org.jasypt.encryption.pbe.StandardPBEStringEncryptor;
import org.jasypt.iv.RandomIvGenerator;
import org.springframework.context.support.FileSystemXmlApplicationContext;

/** Prints what the real Spring makes of the bean `value`, or what the real jasypt encrypts. */
public class Spring {
    public static void main(String[] arguments) {
        Security.addProvider(new BouncyCastleProvider());
        for (String argument : arguments) {
            if (argument.endsWith(".xml")) {
                System.out.println(new FileSystemXmlApplicationContext("file:" + argument).getBean("value"));
                continue;
            }
            String[] words = argument.split(" ");
            var encryptor = new StandardPBEStringEncryptor();
            encryptor.setPassword("yeast");
            encryptor.setAlgorithm(words[0]);
            if (argument.contains(" iv")) encryptor.setIvGenerator(new RandomIvGenerator());
            if (argument.contains(" hex")) encryptor.setStringOutputType("hexadecimal");
            if (argument.contains(" 77")) encryptor.setKeyObtentionIterations(77);
            System.out.println(encryptor.encrypt("rye bread and caraway"));
        }
    }
}

<?php
$db = new PDO("sqlite:$argv[1]");

while (($line = fgets(STDIN)) !== false) {
    try {
        foreach (explode(";", $line) as $sql) $db->query($sql)->fetchAll();
        echo "ok\n";
    } catch (PDOException $error) {
        echo $error->getMessage(), "\n";
    }
}

<?php
// A program that knows only PDO. It has those steps of program.js that a crowd needs.
$nowMs = fn() => microtime(true) * 1000;
$written = 0;
$note = str_repeat("x", 100);

while (($line = fgets(STDIN)) !== false) {
    $message = json_decode($line);
    $latencies = [];
    if ($message->step === "open") {
        $db = new PDO("sqlite:$message->file");
        $db->exec("PRAGMA synchronous = $message->synchronous");
        $insert = $db->prepare("INSERT INTO events (writer, number, note) VALUES (?, ?, ?)");
        $writer = $message->writer;
    } elseif ($message->step === "during") {
        usleep((int) max(($message->startAt - $nowMs()) * 1000, 0));
        while (($began = $nowMs()) < $message->stopAt) {
            $insert->execute([$writer, $written++, $note]);
            $latencies[] = $nowMs() - $began;
        }
    }
    echo json_encode(["written" => $written, "latenciesMs" => $latencies]), "\n";
}

<?php
// Sends one instruction as a Xibo CMS does, and prints the relay's answer.
// usage: cms.php URL CHANNEL INSTRUCTION [PUBLIC_KEY_FILE]     With no key, it goes unsealed.

declare(strict_types=1);

[, $url, $channel, $instruction] = $argv;
$envelope = ['channel' => $channel, 'qos' => 10, 'isWebSocket' => true, 'key' => 'none', 'message' => $instruction];
if (isset($argv[4])) {
    openssl_seal($instruction, $sealed, $keys, [file_get_contents($argv[4])], 'RC4') or exit(1);
    $envelope = ['isWebSocket' => false, 'key' => base64_encode($keys[0]), 'message' => base64_encode($sealed)] + $envelope;
}

if (str_starts_with($url, 'tcp:')) {
    $socket = new ZMQSocket(new ZMQContext(), ZMQ::SOCKET_REQ);
    echo $socket->connect($url)->send(json_encode($envelope))->recv();
} else {
    $request = curl_init($url);
    curl_setopt($request, CURLOPT_HTTPHEADER, ['Content-Type: application/json']);
    curl_setopt($request, CURLOPT_POSTFIELDS, json_encode($envelope));
    curl_exec($request);
    echo curl_getinfo($request, CURLINFO_RESPONSE_CODE);
}

<?php
// Parses a key and seals an instruction for each of many displays, as a Xibo CMS does.
// usage: seal.php COUNT PUBLIC_KEY_FILE

declare(strict_types=1);

[, $count, $keyFile] = $argv;
$pem = file_get_contents($keyFile);
$instruction = json_encode(['action' => 'collectNow', 'createdDt' => date('c'), 'ttl' => 120]);
for ($display = 0; $display < $count; $display++) {
    openssl_seal($instruction, $sealed, $keys, [openssl_pkey_get_public($pem)], 'RC4') or exit(1);
}

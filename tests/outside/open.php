<?php
// Prints the instruction inside Xibo's seal.
// usage: open.php PRIVATE_KEY_FILE KEY MESSAGE

declare(strict_types=1);

[, $keyFile, $key, $message] = $argv;
openssl_open(base64_decode($message), $instruction, base64_decode($key), file_get_contents($keyFile), 'RC4') or exit(1);
echo $instruction;

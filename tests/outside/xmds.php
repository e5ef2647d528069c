<?php
// A strict stand-in for the player service of a Xibo CMS, 3.3 or 4.x, on PHP's own SoapServer.
// The test writes cms.json and the folder media. This keeps display.json, and notes each call in calls.
// usage: php -S ADDRESS xmds.php

declare(strict_types=1);

$cms = json_decode(file_get_contents('cms.json'), true);
$version = (int) ($_GET['v'] ?? 3);

function note(string $call, array $arguments): void
{
    file_put_contents('calls', json_encode(['call' => $call] + $arguments) . "\n", FILE_APPEND | LOCK_EX);
}

function refuse(int $status, string $text): never
{
    http_response_code($status);
    exit($text);
}

if (str_starts_with($_SERVER['REQUEST_URI'], '/link/')) {
    $name = basename($_SERVER['REQUEST_URI']);
    note('link', ['name' => $name]);
    $cms['linksWork'] ? exit(file_get_contents("media/$name")) : refuse(404, 'expired');
}
str_starts_with($_SERVER['REQUEST_URI'], '/xmds.php?') || refuse(404, 'not here');
isset($_GET['what']) && exit((string) $cms['xmds']);
echo $cms['notice'] ?? '';
$version >= 5 && $version <= $cms['xmds'] || refuse(500, 'unknown version');

// Each operation's reply element, and its arguments after the two keys.
$operations = [
    'RegisterDisplay' => ['ActivationMessage', 'displayName clientType clientVersion clientCode:int operatingSystem '
        . 'macAddress xmrChannel xmrPubKey' . ($version >= 7 ? ' licenceResult' : '')],
    'RequiredFiles' => ['RequiredFilesXml', ''],
    'Schedule' => ['ScheduleXml', ''],
    'GetFile' => ['file:base64Binary', 'fileId:int fileType chunkOffset:double chuckSize:double'],
    'GetResource' => ['resource', 'layoutId:int regionId mediaId'],
    'MediaInventory' => ['success:boolean', 'mediaInventory'],
    'NotifyStatus' => ['success:boolean', 'status'],
    'SubmitLog' => ['success:boolean', 'logXml'],
    'SubmitScreenShot' => ['success:boolean', 'screenShot:base64Binary'],
] + ($version < 7 ? [] : [
    'GetDependency' => ['file:base64Binary', 'fileType id chunkOffset:double chunkSize:double'],
    'GetData' => ['data', 'widgetId:int'],
]);

/** The names and types in a list such as "a b:int". */
function parts(string $list): array
{
    return array_column(array_map(fn ($part) => explode(':', "$part:string"), explode(' ', trim($list))), 1, 0);
}

function wsdl(array $operations): string
{
    $messages = $port = $binding = '';
    $body = '<s:body use="encoded" namespace="urn:xmds" encodingStyle="http://schemas.xmlsoap.org/soap/encoding/"/>';
    foreach ($operations as $name => [$reply, $arguments]) {
        foreach (["{$name}In" => "serverKey hardwareKey $arguments", "{$name}Out" => $reply] as $message => $list) {
            $messages .= "<message name=\"$message\">";
            foreach (parts($list) as $part => $type) {
                $messages .= "<part name=\"$part\" type=\"d:$type\"/>";
            }
            $messages .= '</message>';
        }
        $port .= "<operation name=\"$name\"><input message=\"x:{$name}In\"/><output message=\"x:{$name}Out\"/></operation>";
        $binding .= "<operation name=\"$name\"><s:operation soapAction=\"urn:xmds#$name\"/>"
            . "<input>$body</input><output>$body</output></operation>";
    }
    return '<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:s="http://schemas.xmlsoap.org/wsdl/soap/" '
        . 'xmlns:d="http://www.w3.org/2001/XMLSchema" xmlns:x="urn:xmds" targetNamespace="urn:xmds">'
        . "$messages<portType name=\"p\">$port</portType><binding name=\"b\" type=\"x:p\">"
        . "<s:binding style=\"rpc\" transport=\"http://schemas.xmlsoap.org/soap/http\"/>$binding</binding>"
        . '<service name="xmds"><port name="p" binding="x:b"><s:address location="http://cms.example"/></port></service></definitions>';
}

final class Service
{
    private ?array $display;

    public function __construct(private array $cms, private array $operations)
    {
        $this->display = is_file('display.json') ? json_decode(file_get_contents('display.json'), true) : null;
    }

    public function __call(string $call, array $values): mixed
    {
        $names = array_keys(parts('serverKey hardwareKey ' . $this->operations[$call][1]));
        preg_match_all('/<(\w+)[ >]/', file_get_contents('php://input'), $sent);
        $sent[1] === $names || throw new SoapFault('Sender', "$call has the wrong arguments");
        $arguments = array_combine($names, $values);
        note($call, $arguments);
        $arguments['serverKey'] === $this->cms['key'] || throw new SoapFault('Sender', 'The Server key you entered does not match');
        strlen($arguments['hardwareKey']) <= 40 || throw new SoapFault('Sender', 'The Hardware Key you sent was too long');
        if ($call === 'RegisterDisplay') {
            return $this->register($arguments);
        }
        $isKnown = $this->cms['authorised'] && $arguments['hardwareKey'] === ($this->display['hardwareKey'] ?? null);
        $isKnown || throw new SoapFault('Sender', 'This Display is not authorised');
        // A file that is missing from its library, or a widget that will not render, faults each time.
        $item = $arguments['fileId'] ?? $arguments['mediaId'] ?? null;
        in_array((int) $item, $this->cms['broken'] ?? [], true) && throw new SoapFault('Receiver', 'Unable to get the item');
        return match ($call) {
            'RequiredFiles' => $this->requiredFiles(),
            'Schedule' => $this->cms['schedule'],
            'GetFile' => $this->chunk($arguments['fileType'], '', $arguments['fileId'], $values[4], $values[5]),
            'GetDependency' => $this->chunk('dependency', $arguments['fileType'], $arguments['id'], $values[4], $values[5]),
            'GetResource' => "<p>{$arguments['layoutId']} & {$arguments['regionId']} & {$arguments['mediaId']}</p>",
            'GetData' => $this->widgetData(),
            default => true,
        };
    }

    private function register(array $sent): string
    {
        $old = $this->display;
        if ($old !== null && !$this->cms['authorised']) {
            return '<display status="2" code="WAITING"/>';
        }
        $key = ($old['xmrPubKey'] ?? '') ?: $sent['xmrPubKey'];
        file_put_contents('display.new', json_encode(['xmrPubKey' => $key] + $sent));
        rename('display.new', 'display.json');
        if ($old === null) {
            return '<display status="1" code="ADDED"/>';
        }
        $settings = $sent['clientType'] === 'linux' ? $this->cms['settings'] : [];
        if ($this->cms['xmds'] >= 7) {
            $settings['xmrType'] = $old['clientType'] === 'linux' && $old['clientCode'] >= 400 ? 'ws' : 'zmq';
        }
        $elements = array_map(fn ($name, $value) => "<$name>$value</$name>", array_keys($settings), $settings);
        return '<?xml version="1.0"?><display status="0" code="READY">' . implode($elements) . '</display>';
    }

    private function requiredFiles(): string
    {
        $xml = '';
        foreach ($this->cms['files'] as $file) {
            if ($name = $file['name'] ?? null) {
                $file += ['size' => filesize("media/$name"), 'md5' => md5_file("media/$name"), 'download' => 'xmds'];
                $file += match (true) {
                    $file['download'] === 'http' => ['saveAs' => $name, 'path' => "http://{$_SERVER['HTTP_HOST']}/link/$name"],
                    $file['type'] === 'layout' => ['path' => $file['id']],
                    $file['type'] === 'dependency' => ['saveAs' => $name, 'path' => $file['id']],
                    default => ['path' => $name],
                };
            }
            unset($file['name']);
            $xml .= '<file ' . implode(' ', array_map(fn ($key, $value) => "$key=\"$value\"", array_keys($file), $file)) . '/>';
        }
        $purge = implode(array_map(fn ($name) => "<item id=\"0\" storedAs=\"$name\"/>", $this->cms['purge']));
        return "<files>$xml<purge>$purge</purge></files>";
    }

    private function chunk(string $type, string $fileType, int|string $id, float $offset, float $size): string
    {
        foreach ([...$this->cms['files'], ['type' => 'media', 'id' => 99, 'name' => '99.jpg']] as $file) {
            $isIt = $file['type'] === $type && "{$file['id']}" === "$id" && ($type !== 'dependency' || $file['fileType'] === $fileType);
            $bytes = $isIt ? file_get_contents("media/{$file['name']}") : '';
            if ($isIt && ($type === 'layout' || $offset < strlen($bytes))) {
                return $type === 'layout' ? $bytes : substr($bytes, (int) $offset, (int) $size);
            }
        }
        throw new SoapFault('Receiver', 'Requested an invalid file');
    }

    private function widgetData(): string
    {
        $this->cms['data'] ?? throw new SoapFault('Receiver', 'Cache not ready');
        $file = ['id' => 99, 'size' => filesize('media/99.jpg'), 'md5' => md5_file('media/99.jpg'), 'saveAs' => '99.jpg'];
        return json_encode(['data' => $this->cms['data'], 'files' => [$file + ['path' => "http://{$_SERVER['HTTP_HOST']}/link/99.jpg"]]]);
    }
}

$server = new SoapServer('data://text/plain;base64,' . base64_encode(wsdl($operations)), ['cache_wsdl' => WSDL_CACHE_NONE]);
$server->setObject(new Service($cms, $operations));
$server->handle();

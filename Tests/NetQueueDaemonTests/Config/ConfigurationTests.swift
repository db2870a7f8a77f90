import FoundationEssentials
import NetQueueCore
import NetQueueGateway
import NetQueueJobs
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueDaemon

@Suite struct ConfigurationTests {
    private let folder: TemporaryFolder
    private let shipped = Files.folder(of: #filePath) + "/../../../config/netqueue.toml"

    init() throws {
        folder = try TemporaryFolder()
        for (name, label) in [("ca.pem", "CERTIFICATE"), ("device.pem", "CERTIFICATE"), ("device.key", "PRIVATE KEY")] {
            try Files.replace(folder[name], with: Data("-----BEGIN \(label)-----\n".utf8), synced: false)
        }
    }

    private func load(_ bytes: some Sequence<UInt8>) throws -> Configuration {
        try Files.replace(folder["n.toml"], with: Data(bytes), synced: false)
        return try Configuration.load(folder["n.toml"])
    }

    /// Every stored property, since some of them are of types that cannot be compared.
    private func contents(of configuration: Configuration) -> String {
        var configuration = configuration
        var text = ""
        configuration.file = nil
        dump(configuration, to: &text)
        return text
    }

    @Test func theShippedFileHoldsTheDefaults() throws {
        #expect(contents(of: try Configuration.load(shipped)) == contents(of: Configuration()))
    }

    @Test func theShippedFilesExamplesAreValid() throws {
        let lines = String(decoding: try #require(try Files.read(shipped)), as: UTF8.self).fields(separatedBy: "\n")
        let enabled = lines.map {
            $0.hasPrefix("# [") || ($0.hasPrefix("# ") && $0.contains(" = ")) ? $0.dropFirst(2) : $0[...]
        }
        // The example of a database's URL goes with its backend.
        let text = enabled.map { $0.hasPrefix("backend = ") ? #"backend = "postgres""# : $0 }.joined(separator: "\n")
        try Files.replace(folder["offline.html"], with: Data("<p>Offline".utf8), synced: false)
        let configuration = try load(text.utf8)
        #expect(configuration.gateways["shop"]?.listen == .loopback(host: "127.0.0.1", port: 8080))
        #expect(configuration.queue.delivery.transfer.clientKey == folder["device.key"])
    }

    @Test func everyKeyIsRead() throws {
        let configuration = try load(
            """
            storage = { backend = "Postgres", url = "postgres:///q", key_file = "./k", max_size = "1 mb", \
            keep_delivered = "forever", keep_failed = "2D" }
            cache.max_size = 0
            notify = { command = ["bin/page", "a b"], stuck_after = "5m" }
            log.level = "debug"
            [upstream.shop]
            url = "HTTPS://Shop.example/api/"
            credential = "device"
            probe = { url = "http://shop.example/ping", status = 200 }
            listen = "./shop.sock"
            cache = "shared"
            queue = ["/a"]
            never_queue = ["/a/b"]
            offline_paths = ["/c"]
            identity = "till"
            identity_headers = ["X-Token"]
            resend_unanswered = true
            allow_origins = ["HTTP://localhost:80/", "tauri://localhost"]
            concurrency = 1
            expire = "never"
            [delivery]
            max_in_flight = 9
            concurrency = 3
            connect_timeout = "1s"
            timeout = "2s"
            max_attempts = 4
            backoff_min = "5ms"
            backoff_max = "6ms"
            probe_max = "7s"
            retry_on = [404]
            success_on = [409]
            redirect_origins = ["https://b.example"]
            public_only = true
            rate = "30/m"
            expire = "1d"
            max_backlog = "1KiB"
            proxy = ""
            ca_file = "ca.pem"
            client_cert = "device.pem"
            client_key = "device.key"
            """.utf8)
        #expect(configuration.storage == .init(backend: .postgres, url: "postgres:///q", keyFile: folder["k"]))
        #expect(configuration.notify == .init(command: [folder["bin/page"], "a b"], stuckAfter: .seconds(300)))
        #expect(configuration.cacheMaxSize == 0 && configuration.logLevel == .debug)
        let queue = configuration.queue
        #expect(queue.maxSize == 1_000_000 && queue.maxInFlight == 9)
        #expect(queue.keepDelivered == nil && queue.keepFailed == .seconds(172_800))
        #expect(queue.delivery.concurrency == 3 && queue.delivery.expire == .seconds(86400))

        let shop = try #require(queue.upstreams["shop"])
        #expect(shop.url.description == "https://shop.example/api/" && shop.credential == "device")
        #expect(try shop.probe == .init(url: RawURL("http://shop.example/ping"), status: 200))
        let delivery = shop.delivery
        let retry = shop.delivery.retry
        let transfer = shop.delivery.transfer
        #expect(delivery.concurrency == 1 && delivery.expire == nil && delivery.rate == 0.5)
        #expect(delivery.probeMax == .seconds(7) && delivery.maxBacklog == 1024)
        #expect(delivery.redirectOrigins.map(\.description) == ["https://b.example"])
        #expect(retry.maxAttempts == 4 && retry.retryOn == [404] && retry.successOn == [409])
        #expect([retry.backoffMin, retry.backoffMax] == [.milliseconds(5), .milliseconds(6)])
        #expect([transfer.connectTimeout, transfer.timeout] == [.seconds(1), .seconds(2)])
        #expect(transfer.publicOnly && transfer.proxy == "" && transfer.caFile == folder["ca.pem"])
        #expect([transfer.clientCertificate, transfer.clientKey] == [folder["device.pem"], folder["device.key"]])
        var gateway = GatewaySettings()
        gateway.listen = .unix(path: folder["shop.sock"])
        gateway.cache = .shared
        gateway.queue = ["/a"]
        gateway.neverQueue = ["/a/b"]
        gateway.offlinePaths = ["/c"]
        gateway.identity = "till"
        gateway.identityHeaders = ["X-Token"]
        gateway.resendUnanswered = true
        gateway.allowOrigins = ["http://localhost", "tauri://localhost"]
        #expect(configuration.gateways["shop"] == gateway)
    }

    @Test func aFileReadsTheSameHoweverItWasSaved() throws {
        let clean = "[upstream.a]\nurl = \"http://a.example\"\nidentity = \"caf\u{E9}\"\n"
        let windows = "\u{FEFF}\r\n" + clean.fields(separatedBy: "\n").joined(separator: "  \r\n").trimmed
        let little = windows.utf16.flatMap { [UInt8($0 & 255), UInt8($0 >> 8)] }
        let big = windows.utf16.flatMap { [UInt8($0 >> 8), UInt8($0 & 255)] }
        for variant in [Array(windows.utf8), little, big] {
            #expect(try contents(of: load(variant)) == contents(of: load(clean.utf8)))
        }
    }

    @Test(arguments: [
        ("[delivry]", ":1: delivry: unknown key; did you mean delivery?"),
        ("[delivery]\n\nconcurency = 1", ":3: delivery.concurency: unknown key; did you mean concurrency?"),
        ("concurrency = 1", "it belongs under [delivery]"),
        ("storage.backend = 'sqlit'", "did you mean \"sqlite\"?"),
        ("storage.keep_failed = 'for ever'", "did you mean \"forever\"?"),
        ("storage.backend = 'postgres'", "storage.url: the postgres backend needs a URL"),
        ("storage.max_size = '0'", "more than zero"),
        ("storage = 1", "expected a table"),
        ("delivery.timeout = 30", "delivery.timeout: expected a duration in quotes"),
        ("delivery.timeout = '30 parsecs'", "delivery.timeout: \"30 parsecs\" is not a duration"),
        ("[delivery]\ntimeout = 30s", ":2: timeout: not valid TOML"),
        ("[delivery]\nrate = '1/s'\nrate = '2/s'", ":3: rate: not valid TOML"),
        ("delivery.http_version = 1.1", "delivery.http_version: expected \"1.1\", or \"2\""),
        ("[delivery.answer]\nstatus = 200", "two brackets: [[delivery.answer]]"),
        ("[[delivery.answer]]\nmeans = 'retry'", ":1: delivery.answer: an answer rule needs at least one of"),
        ("[[delivery.answer]]\nstatus = 200", "delivery.answer.means: a rule must say what the answer means"),
        ("[[delivery.answer]]\nstatus = 200\nmeans = 'retri'", ":3: delivery.answer.means: \"retri\" is not one of"),
        ("[[delivery.answer]]\nstatus = []\nmeans = 'retry'", ":2: delivery.answer.status: the list is empty"),
        ("[[delivery.answer]]\njson = { ok = false }\nmeans = 'retry'", ":2: delivery.answer.json.ok: \"ok\" is not a"),
        ("[[delivery.answer]]\njson = {}\nmeans = 'retry'", "expected at least one condition in braces"),
        ("[[delivery.answer]]\nbody = ''\nmeans = 'retry'", "body is empty"),
        ("[[delivery.answer]]\nheader = { A = 'b' }\nmeans = 'retry'", "unknown key; did you mean headers?"),
        ("delivery.concurrency = 0", "from 1 to 65536, but found 0"),
        ("delivery.rate = 'nan/s'", "is not a rate"),
        ("delivery.rate = '5/0s'", "is not a rate"),
        ("delivery.backoff_min = '2h'", "backoff_min (2h) is longer than backoff_max (1h)"),
        ("delivery.retry_on = [\n404,\n99]", ":3: delivery.retry_on: expected a whole number from 200 to 599"),
        ("delivery = { retry_on = [404], success_on = [404] }", "404 is in both"),
        ("delivery.ca_file = 'absent.pem'", "absent.pem: No such file"),
        ("delivery.ca_file = 'device.key'", "is not a PEM file with a certificate"),
        ("delivery.client_cert = 'device.pem'", "set client_key too"),
        ("delivery.client_key = 'device.key'", "set client_cert too"),
        ("delivery.redirect_origins = ['https://a.example/x']", "write \"https://a.example\""),
        ("notify.command = 'page me'", "write a list"),
        ("[upstream]\nurl = 'http://a'", "needs a name"),
        ("[upstream.HTTPS]\nurl = 'http://a'", "is not http or https"),
        ("[upstream.a]\nulr = 'http://a'", "upstream.a.ulr: unknown key; did you mean url?"),
        ("\n[upstream.a]", ":2: upstream.a.url: an upstream needs a URL"),
        ("upstream.a = { url = 'ftp://a' }", "only http and https"),
        ("upstream.a = { url = 'http://a', max_in_flight = 1 }", "it belongs under [delivery]"),
        ("upstream.a = { url = 'http://a', listen = '0.0.0.0:80' }", "is not on loopback"),
        ("upstream.a = { url = 'http://a', never_queue = ['login'] }", "must start with a slash"),
        ("upstream.a = { url = 'http://a', allow_origins = ['*'] }", "there are no wildcards"),
        ("upstream.a = { url = 'http://a', probe = { url = 'http://a', staus = 1 } }", "did you mean status?"),
        (
            "upstream.a = { url = 'http://a', listen = '127.0.0.1:1' }\n"
                + "upstream.b = { url = 'http://b', listen = 'localhost:1' }",
            ":2: upstream.b.listen: the upstream a already listens on 127.0.0.1:1"
        ),
        ("\"a\\u001b[2J\" = 1", "a\\x1b[2J: unknown key"),
        ("[log]\nlevel\u{A0}= 'info'", "retype the no-break space"),
        ("[[[", "not valid TOML"), ("[ ]", "not valid TOML"), ("a = [}", "not valid TOML"),
        ("a = " + String(repeating: "[", count: 5000), "not valid TOML"),
        (String(repeating: "a.", count: 5000) + "a = 1", "too long"),
    ])
    func aMistakeIsNamed(text: String, expected: String) {
        let message = #expect(throws: ConfigurationError.self) { try load(text.utf8) }?.description ?? ""
        #expect(message.hasPrefix(folder["n.toml"] + ":") && message.contains(expected), "\(message)")
    }

    @Test(arguments: [
        "storage.url = 'mysql://me:hunter2@db'", "storage.url = 'postgres://me:hunter2@db'",
        "storage.backend = 'postgres://me:hunter2@db'", "storage.url = 'postgres://me:hunter2@db",
        "storage.url = thunter2", "delivery.proxy = 'ftp://me:hunter2@proxy'", "notify.command = 'page hunter2'",
        "upstream.a.url = 'https://me:hunter2@a'", "upstream.a.url = 'https://a/?key=hunter2'",
        "upstream.a = { url = 'http://a', identity_headers = ['X-Key: hunter2'] }", "upstream.a.password = 'hunter2'",
    ])
    func anErrorShowsNoSecret(text: String) {
        let error = #expect(throws: ConfigurationError.self) { try load(text.utf8) }
        #expect(error?.description.contains("hun") == false, "\(String(describing: error))")
    }

    @Test func onlyADefaultFileMayBeMissing() throws {
        #expect(try Configuration.load(folder["absent"], isRequired: false).file == nil)
        #expect(throws: ConfigurationError.self) { try Configuration.load(folder["absent"]) }
        #expect(throws: ConfigurationError.self) { try Configuration.load(folder.path, isRequired: false) }
    }
}

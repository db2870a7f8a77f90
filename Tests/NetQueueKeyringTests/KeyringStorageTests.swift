import FoundationEssentials
import NetQueueKeyring
import NetQueueStorage
import NetQueueSystem
import NetQueueTesting
import TestSupport
import Testing

/// Each session has a bus, a home and a gnome-keyring of its own, so the user's keyring is never touched.
struct KeyringStorageTests {
    private let home: TemporaryFolder

    init() throws { home = try TemporaryFolder() }

    @Test func conforms() async throws { try await session(running: "InKeyringSession/conformance", unlocked: true) }

    @Test func secretsOutliveTheSessionAndStayShutWhileLocked() async throws {
        try await session(running: "InKeyringSession/storing", unlocked: true)
        let keyring = try #require(try Files.read(home[".local/share/keyrings/login.keyring"]))
        #expect(keyring.firstRange(of: Data(InKeyringSession.secret.base64EncodedString().utf8)) == nil)
        try await session(running: "InKeyringSession/unavailable", unlocked: false)
        try await session(running: "InKeyringSession/finding", unlocked: true)
    }

    @Test(.enabled(if: Fixture.isRecording)) func recordFixture() async throws {
        try await session(running: "InKeyringSession/storing", unlocked: true)
        let kept = try TemporaryFolder()
        try Files.move(home[".local"], to: kept[".local"])
        try await Fixture("keyring").record(kept)
    }

    @Test(arguments: try Fixture.all(named: "keyring"))
    func anEarlierReleasesSecretIsFound(fixture: Fixture) async throws {
        try await fixture.restore(into: home)
        try await session(running: "InKeyringSession/finding", unlocked: true)
    }

    @Test func withoutABusEveryCallFails() async throws {
        var environment = environment
        environment["DBUS_SESSION_BUS_ADDRESS"] = "unix:path=" + home["no-bus"]
        try await ChildTest.run("InKeyringSession/unavailable", environment: environment)
    }

    private var environment: [String: String] {
        ["HOME": home.path, "XDG_RUNTIME_DIR": home.path, "NETQUEUE_TEST_KEYRING": "1"]
    }

    private func session(running test: String, unlocked: Bool) async throws {
        // The bus knows no services to start, so nothing prompts, and no second keyring races with this one.
        let configuration = """
            <busconfig><type>session</type><listen>unix:dir=\(home.path)</listen><policy context="default">
            <allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>
            """
        try Files.replace(home["bus.conf"], with: Data(configuration.utf8))
        let script = """
            printf password | gnome-keyring-daemon --foreground --components=secrets \(unlocked ? "--unlock" : "") &
            keyring=$!
            trap 'kill $keyring; wait $keyring' EXIT
            until dbus-send --session --print-reply --dest=org.freedesktop.secrets / org.freedesktop.DBus.Peer.Ping
            do kill -0 $keyring || exit 1; sleep 0.05; done
            "$@"
            """
        try await ChildTest.run(
            test, environment: environment,
            wrapper: [
                "timeout", "120", "dbus-run-session", "--config-file", home["bus.conf"], "sh", "-c", script, "sh",
            ])
    }
}

@Suite(.serialized, .enabled(if: ChildTest.variable("NETQUEUE_TEST_KEYRING") != nil, "run by KeyringStorageTests"))
struct InKeyringSession {
    static let secret = Data("the till's token".utf8)

    @Test(arguments: StorageConformance.checks)
    func conformance(check: StorageConformance.Check) async throws {
        try await check.run { try KeyringStorage(service: check.description) }
    }

    @Test func storing() async throws {
        try await KeyringStorage(service: "till").write(Self.secret, for: "token")
        #expect(try await KeyringStorage(service: "kiosk").read("token") == nil)
    }

    @Test func finding() async throws {
        #expect(try await KeyringStorage(service: "till").read("token") == Self.secret)
    }

    @Test func unavailable() async throws {
        let storage = try KeyringStorage(service: "till")
        let error = await #expect(throws: StorageError.self) { try await storage.read("token") }
        #expect(error?.kind == .unavailable)
        await #expect(throws: StorageError.self) { try await storage.entries(withPrefix: "") }
        await #expect(throws: StorageError.self) { try await storage.remove("token") }
        await #expect(throws: StorageError.self) { try await storage.write(Data(), for: "token") }
    }
}

import NetQueueWire
import Testing

private let runtime = "/xdg/netqueue/netqueue.sock"
private let login = "/run/user/7/netqueue/netqueue.sock"
private let state = "/home/u/.local/state/netqueue/netqueue.sock"

@Suite struct DaemonSocketTests {
    @Test(arguments: [
        ([runtime, login, state, DaemonSocket.system], runtime),
        ([login, state], login),
        ([state, DaemonSocket.system], state),
        // A user outside the group sees only the folder.
        (["/run/netqueue", "/xdg"], DaemonSocket.system),
        (["/xdg"], runtime),
        ([], state),
    ])
    func prefersTheUsersSocket(existing: [String], found: String) {
        let environment = ["XDG_RUNTIME_DIR": "/xdg", "HOME": "/home/u", "NETQUEUE_SOCKET": ""]
        #expect(DaemonSocket.find(environment: environment, user: 7, exists: existing.contains) == found)
    }

    @Test func theVariableWins() {
        #expect(DaemonSocket.find(environment: ["NETQUEUE_SOCKET": "s"], user: 7) { _ in true } == "s")
    }
}

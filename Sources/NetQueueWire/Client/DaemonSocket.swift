import FoundationEssentials
import Glibc
import NetQueueSystem

/// Where a client looks for the daemon.
package enum DaemonSocket {
    package static let system = "/run/netqueue/netqueue.sock"

    /// `$NETQUEUE_SOCKET`, else the user's socket, else the system's.
    ///
    /// A socket that is there counts even if nothing listens on it, so that jobs never stray into another queue.
    package static func find(
        environment: [String: String] = ProcessInfo.processInfo.environment,
        user: UInt32 = geteuid(),
        exists: (String) -> Bool = Files.exists
    ) -> String {
        if let named = environment["NETQUEUE_SOCKET"], !named.isEmpty { return named }

        // The XDG Base Directory Specification says to ignore relative paths.
        func folder(_ variable: String) -> String? { environment[variable].flatMap { $0.hasPrefix("/") ? $0 : nil } }
        let runtime = [folder("XDG_RUNTIME_DIR"), "/run/user/\(user)"].compactMap { $0 }
        let state = folder("XDG_STATE_HOME") ?? folder("HOME").map { $0 + "/.local/state" }
        let own = (runtime + [state].compactMap { $0 }).map { $0 + "/netqueue/netqueue.sock" }

        if let found = own.first(where: exists) { return found }
        if user == 0 || exists(Files.folder(of: system)) { return system }
        return own[runtime.firstIndex(where: exists) ?? own.count - 1]
    }
}

import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueHTTPServer
import NetQueueSystem

/// Where the daemon's files are: from its flags, else from systemd, else the defaults for root or for a user.
struct DaemonPaths: Sendable {
    /// The facts about the process that the default paths depend on. Tests supply their own.
    struct ProcessEnvironment {
        var variables = ProcessInfo.processInfo.environment
        var user = geteuid()
        var workingFolder = FileManager.default.currentDirectoryPath
        var exists: (String) -> Bool = Files.exists

        /// The folder that a variable names. Relative ones are to be ignored (XDG Base Directory Specification).
        fileprivate func folder(_ name: String) -> String? { variables[name].flatMap { $0.hasPrefix("/") ? $0 : nil } }

        /// The first of the folders that systemd made for the unit (see systemd.exec).
        fileprivate func unitFolder(_ name: String) -> String? { folder(name)?.fields(separatedBy: ":").first }

        fileprivate func userFolder(_ name: String, orAtHome path: String) -> String? {
            let home = folder("HOME") ?? getpwuid(user)?.pointee.pw_dir.map { String(cString: $0) }
            return (folder(name) ?? home.map { $0 + path }).map { $0 + "/netqueue" }
        }

        fileprivate func absolute(_ path: String) -> String { path.hasPrefix("/") ? path : workingFolder + "/" + path }
    }

    let configuration: String
    let stateFolder: String
    let socket: String
    let socketAccess: ListeningSocket.Access
    /// Where systemd put the credential `netqueue.key`, if the unit loads it.
    let keyCredential: String?
    private let flags: DaemonFlags

    init(_ flags: DaemonFlags, in environment: ProcessEnvironment = ProcessEnvironment()) throws(InputError) {
        self.flags = flags
        let unitState = environment.unitFolder("STATE_DIRECTORY")
        let isSystem = environment.user == 0 || unitState?.hasPrefix("/var/lib/") == true
        let settings = isSystem ? "/etc/netqueue" : environment.userFolder("XDG_CONFIG_HOME", orAtHome: "/.config")
        let state = isSystem ? "/var/lib/netqueue" : environment.userFolder("XDG_STATE_HOME", orAtHome: "/.local/state")
        guard let stateFolder = flags.stateFolder.map(environment.absolute) ?? unitState ?? state else {
            throw InputError("there is no home folder to keep the queue in; set HOME or pass --state-dir")
        }
        let session =
            environment.folder("XDG_RUNTIME_DIR") ?? ["/run/user/\(environment.user)"].first(where: environment.exists)
        let runtime =
            environment.unitFolder("RUNTIME_DIRECTORY") ?? (isSystem ? "/run" : session).map { $0 + "/netqueue" }

        self.stateFolder = stateFolder
        configuration =
            flags.configuration.map(environment.absolute)
            ?? (environment.unitFolder("CONFIGURATION_DIRECTORY") ?? settings ?? stateFolder) + "/netqueue.toml"
        // The socket's path is not made absolute, since a relative one is how users avoid the limit on its length.
        socket = flags.socket ?? (runtime ?? stateFolder) + "/netqueue.sock"
        socketAccess = isSystem ? .group("netqueue") : .owner
        keyCredential = environment.folder("CREDENTIALS_DIRECTORY").map { $0 + "/netqueue.key" }
            .flatMap { environment.exists($0) ? $0 : nil }
    }

    /// Reads the configuration, which must exist only if a flag named it. This blocks.
    func loadConfiguration() throws -> Configuration {
        try Configuration.load(configuration, isRequired: flags.configuration != nil)
    }

    /// Opens the socket API's listener. A socket from systemd is used unless `--socket` names a different path.
    func openListener() throws -> ListeningSocket {
        if let passed = try Systemd.takeListener(), flags.socket == nil || passed.address == .unix(path: socket) {
            return passed
        }
        return try ListeningSocket(.unix(path: socket), access: socketAccess)
    }
}

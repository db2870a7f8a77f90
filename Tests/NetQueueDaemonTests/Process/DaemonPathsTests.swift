import NetQueueCore
import Testing

@testable import NetQueueDaemon

@Suite struct DaemonPathsTests {
    private func paths(_ arguments: [String] = [], user: UInt32, _ variables: [String: String], existing: String = "")
        throws -> [String]
    {
        let environment = DaemonPaths.ProcessEnvironment(variables: variables, user: user, workingFolder: "/w") {
            $0 == existing
        }
        let paths = try DaemonPaths(DaemonFlags(arguments), in: environment)
        return [paths.configuration, paths.stateFolder, paths.socket, "\(paths.socketAccess)"]
    }

    @Test func rootAndTheSystemServiceUseTheSystemsFolders() throws {
        let expected = [
            "/etc/netqueue/netqueue.toml", "/var/lib/netqueue", "/run/netqueue/netqueue.sock", "group(\"netqueue\")",
        ]
        #expect(try paths(user: 0, ["HOME": "/root", "XDG_RUNTIME_DIR": "/run/user/0"]) == expected)
        #expect(try paths(user: 998, ["HOME": "/", "STATE_DIRECTORY": "/var/lib/netqueue"]) == expected)
    }

    @Test func systemdsFoldersComeFirst() throws {
        let variables = [
            "STATE_DIRECTORY": "/var/lib/a:/var/lib/b", "RUNTIME_DIRECTORY": "/run/a",
            "CONFIGURATION_DIRECTORY": "/etc/a",
        ]
        #expect(
            try paths(user: 998, variables).prefix(3) == ["/etc/a/netqueue.toml", "/var/lib/a", "/run/a/netqueue.sock"])
    }

    @Test func aUserFollowsXDG() throws {
        let variables = ["HOME": "/h", "XDG_CONFIG_HOME": "/c", "XDG_STATE_HOME": "/s", "XDG_RUNTIME_DIR": "/r"]
        #expect(
            try paths(user: 7, variables) == [
                "/c/netqueue/netqueue.toml", "/s/netqueue", "/r/netqueue/netqueue.sock", "owner",
            ])
    }

    @Test func underCronThereIsOnlyAHome() throws {
        let variables = ["HOME": "/h", "XDG_STATE_HOME": "relative"]
        let state = "/h/.local/state/netqueue"
        #expect(
            try paths(user: 7, variables) == [
                "/h/.config/netqueue/netqueue.toml", state, state + "/netqueue.sock", "owner",
            ])
        #expect(try paths(user: 7, variables, existing: "/run/user/7")[2] == "/run/user/7/netqueue/netqueue.sock")
    }

    @Test func flagsWin() throws {
        let arguments = ["--config", "a=b.toml", "--state-dir=/s", "--socket", "n.sock"]
        #expect(try paths(arguments, user: 0, ["STATE_DIRECTORY": "/x"]).prefix(3) == ["/w/a=b.toml", "/s", "n.sock"])
    }

    @Test func someFlagsChooseAnAction() throws {
        #expect(
            try DaemonFlags(["--check-config", "--config", "a"])
                == .init(action: .checkConfiguration, configuration: "a"))
        #expect(try DaemonFlags(["-h", "--nonsense"]).action == .showHelp)
        #expect(try DaemonFlags(["--version"]).action == .showVersion)
    }

    @Test(arguments: [
        (["--statedir", "a"], "unknown option \"--statedir\"; did you mean --state-dir?"),
        (["--config"], "--config needs a path after it"), (["--config="], "--config needs a path after it"),
        (["--config", "--check-config"], "--config needs a path after it"), (["--help=1"], "--help takes no value"),
        (["start"], "unexpected argument \"start\"; see netqueued --help"),
        (["-V"], "unknown option \"-V\"; did you mean -h?"),
        (["-statedir=a"], "unknown option \"-statedir\"; did you mean --state-dir?"),
        (["-h=1"], "-h takes no value"),
    ])
    func aBadCommandLineIsExplained(arguments: [String], message: String) {
        #expect(throws: InputError(message)) { try DaemonFlags(arguments) }
    }
}

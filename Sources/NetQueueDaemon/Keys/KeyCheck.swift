import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import NetQueueWire

extension DaemonKey {
    /// The doctor's check of the key. There is none while the key only encrypts credentials and no rotation waits.
    func check(encrypts: Bool, paths: DaemonPaths) async -> DoctorReport.Check? {
        // The doctor's check of the store reports a database that cannot be reached.
        let rotation = try? await rotation()
        guard encrypts || rotation?.isPending == true else { return nil }
        return try? await BlockingExecutor.files().run { self.check(rotation, encrypts: encrypts, paths: paths) }
    }

    private func check(_ rotation: KeyRotation?, encrypts: Bool, paths: DaemonPaths) -> DoctorReport.Check {
        let name = "key"
        guard let stored = try? KeyFile.read(file.path), stored == key || rotation?.isNext(stored) == true else {
            return .failed(
                name, "\(file.path) no longer holds the key, so the daemon would not start again",
                cure: "Put the key back. If it is lost, do not stop the daemon: write a new one to that file, and run",
                command: "netqueue key rotate \(file.path.shellWord)")
        }
        if encrypts, let beside = keyBesideData(in: paths.stateFolder) {
            return .warning(
                name, "the key \(beside) lies beside the data, so whoever takes the state folder can read it all",
                cure: beside == file.path
                    ? "Move it out of the state folder, to another device, and set key_file in \(paths.configuration). "
                        + "Or seal it to this machine with systemd-creds."
                    : "The daemon does not use that file. Remove it.")
        }
        if rotation?.isPending == true {
            let place = KeyRotationView(keyFile: file.path).place
            return .warning(
                name, "a rotation is not finished, so the old key still opens the store",
                cure: (stored == key ? "Put the new key in \(place), and restart" : "Restart") + " the daemon.")
        }
        return .passed(name, "\(file.path) encrypts jobs, the cache and credentials")
    }

    /// The key's file if that is in the state folder, or else a copy of it or of an earlier key that was left there.
    private func keyBesideData(in stateFolder: String) -> String? {
        func resolved(_ path: String) -> String { URL(filePath: path).resolvingSymlinksInPath().path }
        if resolved(file.path).hasPrefix(resolved(stateFolder) + "/") { return file.path }
        let usual = KeyFile.defaultPath(in: stateFolder)
        let isCopy = resolved(usual) != resolved(file.path) && (try? KeyFile.read(usual)).map(all.contains) == true
        return isCopy ? usual : nil
    }
}

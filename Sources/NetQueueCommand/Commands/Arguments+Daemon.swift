import NetQueueCore
import NetQueueWire

extension Arguments {
    var daemon: DaemonClient { DaemonClient(socket: self[.socket] ?? DaemonSocket.find()) }

    /// Prints a reply as the daemon sent it if JSON was asked for, and otherwise as `view` shows it.
    func print<Value>(_ reply: DaemonClient.Reply<Value>, as view: (Value) -> [Line]) throws {
        if wantsJSON {
            try Output.standard.write(json: reply.json)
        } else {
            try Output.standard.print(view(reply.value))
        }
    }

    /// Prints each element of one of a reply's lists as JSON on a line of its own.
    func printLines<Value>(of list: String, in reply: DaemonClient.Reply<Value>) throws {
        for element in try JSON(parsing: reply.json)[list].array ?? [] {
            try Output.standard.write(json: element.encoded())
        }
    }
}

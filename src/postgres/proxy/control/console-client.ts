import { Credentials } from "../../wire/credentials.js";
import { type Address, dial } from "../../wire/dial.js";
import { logIn, nextReply } from "../../wire/log-in.js";
import { fromUtf8, query, utf8 } from "../../wire/messages.js";
import { Reply } from "../../wire/types.js";
import { consoleName } from "../config/entries.js";

export interface ConsoleAddress extends Address {
  readonly user?: string | undefined;
  readonly password?: string | undefined;
}

/** Runs one console command, and gives its first value. With `untilClosed`, it then waits for the proxy to hang up. */
export function command(
  address: ConsoleAddress,
  sql: string,
  limitMs: number,
  untilClosed = false,
): Promise<string> {
  return dial(address, limitMs, async (conversation) => {
    const { user = consoleName, password } = address;
    await logIn(
      conversation,
      new Credentials(user, { password }),
      { database: consoleName },
      address.security,
    );
    conversation.link.send(query(utf8(sql)));
    let value: string | null | undefined;
    for (let [type, fields] = await nextReply(conversation); type !== Reply.ready;) {
      if (type === Reply.dataRow) value ??= fields.valueList()[0];
      [type, fields] = await nextReply(conversation);
    }
    if (untilClosed) {
      await conversation.next().catch((error: unknown) => {
        if (!conversation.link.closed) throw error;
      });
    }
    conversation.link.destroy();
    return fromUtf8(value ?? "");
  });
}

"""Made-up personal data and credentials, in many spellings. A model wrote them, and no key is real.

Spellings are separated by | or a line break. In each, ⟦...⟧ marks what must go, ⏎ is a line break, and `{d4}`
is four random digits (see `ALPHABETS`). Keys exist only at run time, so no scanner takes this for a leak.
"""

import random
import re
import string
import unicodedata

from stdnum import iban, luhn

ALNUM = string.ascii_letters + string.digits
ALPHABETS = {
    "d": string.digits,
    "n": "23456789",
    "l": string.ascii_lowercase,
    "h": "0123456789abcdef",
    "u": string.ascii_uppercase + "234567",
    "a": ALNUM,
    "b": ALNUM + "+/",
    "t": ALNUM + "-_",
}

# A card's last digit and the `00` after an IBAN's country are replaced by check digits.
USUAL = {
    "email": """
⟦{l5}.{l6}@{l7}.com⟧|⟦{l6}{d2}@gmail.com⟧|⟦{l4}+{l4}@mail.{l5}.co.uk⟧|⟦{l5}_{l5}@{l4}-{l4}.org⟧
⟦{u6}@{u5}X.COM⟧|⟦jörg.{l5}@münchen-{l4}.de⟧|⟦josé{d3}@{l6}.es⟧|⟦иван{d3}@почта.рф⟧|⟦o'{l6}@{l6}.ie⟧
⟦{d9}@qq.com⟧|[write](mailto:⟦{l7}@{l6}.io⟧?subject=Hi)|Ann Lee <⟦{l7}@{l6}.net⟧>|**⟦{l7}@{l6}.dev⟧**
_⟦{l7}@{l6}.com⟧_|https://x.test/u?email=⟦{l7}%40{l6}.com⟧&a=1
https://x.test/users/⟦{l4}%2B{l4}%40{l6}.com⟧/edit|我的邮箱是⟦{l7}@163.com⟧请回复|メールは⟦{l7}@{l5}.co.jp⟧です
메일은 ⟦{l7}@naver.com⟧입니다|⟦张伟伟伟@例子.中国⟧|⟦{l7} [at] {l6} [dot] com⟧|⟦{l7}(at){l6}(dot)org⟧
⟦{l7} at {l6} dot com⟧|⟦{l4} DOT {l5} AT {l6} DOT edu⟧|⟦{l7}[at]{l6}.com⟧|⟦{l7} @ {l6}.com⟧
⟦{l7}＠{l6}.jp⟧|⟦{l7}&#64;{l6}.com⟧|⟦{l4}\\_{l4}@{l6}.com⟧|⟦{l7}@{l6}.technology⟧
7,Ann,⟦{l7}@{l6}.com⟧,34|'⟦{l7}@{l6}.info⟧'|⟦{l7}@{l6}.com⟧.Thanks
""",
    "phone": """
⟦+1 415 {n3} {d4}⟧|⟦(212) {n3}-{d4}⟧|⟦312-{n3}-{d4}⟧|⟦617.{n3}.{d4}⟧|⟦1-800-{n3}-{d4}⟧
⟦+1415{n3}{d4}⟧|⟦+1 (646) {n3}-{d4}⟧|⟦415 {n3} {d4}⟧|⟦(415){n3}{d4}⟧|⟦415‑{n3}‑{d4}⟧
⟦+1.415.{n3}.{d4}⟧|⟦415-{n3}-{d4} ext. 204⟧|⟦555-123-{d4}⟧|⟦(555) 010-{d4}⟧|⟦+1-555-01{d2}⟧
⟦+44 7700 900{d3}⟧|⟦020 7946 0{d3}⟧|⟦07700 900{d3}⟧|⟦555-01{d2}⟧|⟦+44 (0)20 7{d3} {d4}⟧
⟦0161 4{d2} {d4}⟧|⟦07911 1{d5}⟧|⟦0044 20 7{d3} {d4}⟧|⟦(020) 7{d3} {d4}⟧|⟦011 44 20 7{d3} {d4}⟧
⟦+49 30 {n8}⟧|⟦030/{n8}⟧|⟦0171 {n7}⟧|⟦+49 (0) 89 / {n3} {d2} {d2}⟧|⟦(089) {n4}-{d3}⟧|⟦004930{n8}⟧
⟦+33 6 1{d1} {d2} {d2} {d2}⟧|⟦06 1{d1} {d2} {d2} {d2}⟧|⟦01.4{d1}.{d2}.{d2}.{d2}⟧
⟦+33\u00a01\u00a04{d1}\u00a0{d2}\u00a0{d2}\u00a0{d2}⟧|⟦+91 98{d3} {d5}⟧|⟦+91-98{d8}⟧|⟦98{d3} {d5}⟧
⟦022-2{d7}⟧|⟦+86 138 {d4} {d4}⟧|⟦139-{d4}-{d4}⟧|⟦010-6{d7}⟧|我的手机号是⟦138{d8}⟧，谢谢|张伟⟦139{d8}⟧北京市
⟦03-3{d3}-{d4}⟧|⟦090-{n4}-{d4}⟧|⟦０９０－１２３４－５６７８⟧|⟦+81 3-3{d3}-{d4}⟧|⟦+55 11 9{d4}-{d4}⟧
⟦(11) 9{d4}-{d4}⟧|⟦+61 4{d2} {d3} {d3}⟧|⟦0412 {d3} {d3}⟧|⟦(02) 9{d3} {d4}⟧|⟦010-{n4}-{d4}⟧
⟦+7 (912) {d3}-{d2}-{d2}⟧|⟦8 (912) {d3}-{d2}-{d2}⟧|⟦+34 612 {d2} {d2} {d2}⟧|⟦(+65) 9{d3} {d4}⟧
⟦+971 50 {d3} {d4}⟧|<a href="tel:⟦+1415{n3}{d4}⟧">|tel:⟦415{n3}{d4}⟧|call me at ⟦415{n3}{d4}⟧
Phone: ⟦{n3}-{d4}⟧|"phone_number": ⟦415{n3}{d4}⟧|{"mobile": "⟦98{d8}⟧"}|Tel. ⟦{n2} {d2} {d2} {d2}⟧
Mi teléfono es ⟦612 {d3} {d3}⟧|?to=⟦%2B1415{n3}{d4}⟧&x=1|Suite 200 ⟦415-{n3}-{d4}⟧
⟦+44 20 7{d3} {d4}⟧ 24 hours a day|⟦415-{n3}-{d4}⟧ 9am-5pm|⟦415-{n3}-{d4}⟧/⟦212-{n3}-{d4}⟧
Phones: ⟦{n3}-{d4}⟧, ⟦{n3}-{d4}⟧ or ⟦{n3}-{d4}⟧|7,Ann,⟦415-{n3}-{d4}⟧,34|⟦415{n3}{d4}⟧ (mobile)
""",
    "card": """
⟦4{d15}⟧|⟦4{d3} {d4} {d4} {d4}⟧|⟦4{d3}-{d4}-{d4}-{d4}⟧|⟦4{d3}.{d4}.{d4}.{d4}⟧
⟦4{d3}\u00a0{d4}\u00a0{d4}\u00a0{d4}⟧|⟦51{d14}⟧|⟦55{d2} {d4} {d4} {d4}⟧|⟦2221 {d4} {d4} {d4}⟧
⟦37{d13}⟧|⟦34{d2} {d6} {d5}⟧|⟦37{d2}-{d6}-{d5}⟧|⟦37{d2} {d4} {d4} {d3}⟧|⟦6011{d12}⟧
⟦65{d2} {d4} {d4} {d4}⟧|⟦3530 {d4} {d4} {d4}⟧|⟦36{d2} {d6} {d4}⟧|⟦305{d11}⟧|⟦62{d17}⟧
⟦62{d2} {d4} {d4} {d4} {d3}⟧|卡号⟦62{d14}⟧请转账|⟦2200 {d4} {d4} {d4}⟧|⟦6759 {d4} {d4} {d4}⟧|Visa ⟦4{d12}⟧
⟦4{d3} {d4} {d4} {d4}⟧ 12/27 123|⟦4{d15}⟧ 0427|12/2027 ⟦51{d2} {d4} {d4} {d4}⟧|7,⟦4{d15}⟧,12,2027
{"n": ⟦4{d15}⟧}|[⟦51{d14}⟧.0]|⟦4{d3} - {d4} - {d4} - {d4}⟧
⟦4{d3} {d4} {d4} {d4}⟧ ⟦51{d2} {d4} {d4} {d4}⟧|cc⟦4{d15}⟧
""",
    "iban": """
⟦DE00{d18}⟧|⟦DE00 {d4} {d4} {d4} {d4} {d2}⟧|⟦de00 {d4} {d4} {d4} {d4} {d2}⟧ bitte
⟦GB00 NWBK {d4} {d4} {d4} {d2}⟧|⟦gb00barc{d14}⟧|⟦FR00 {d4} {d4} {d4} {d4} {d1}M{d2} {d3}⟧
⟦ES00 {d4} {d4} {d4} {d4} {d4}⟧ BIC|⟦NL00ABNA{d10}⟧|⟦BE00 {d4} {d4} {d4}⟧ from
⟦IT00 X{d3} {d4} {d4} {d4} {d4} {d3}⟧|⟦CH00-{d4}-{d4}-{d4}-{d4}-{d1}⟧|IBAN:⟦AT00{d16}⟧
⟦NO00 {d4} {d4} {d3}⟧|⟦PL00\u00a0{d4}\u00a0{d4}\u00a0{d4}\u00a0{d4}\u00a0{d4}\u00a0{d4}⟧
⟦MT00 MALT {d4} {d4} {d1}{u3} {u4} {u4} {u3}⟧|账号⟦DE00{d18}⟧谢谢|⟦DE00 {d8} {d10}⟧
⟦SA00 {d4} {d4} {d4} {d4} {d4}⟧|⟦IE00 AIBK {d6} {d8}⟧|IBAN⟦NL00RABO{d10}⟧
""",
    "ip": """
⟦{n2}.{n2}.1{d2}.{n1}⟧|⟦192.168.{d1}.1{d2}⟧|⟦10.0.{d1}.{n2}⟧:8080|⟦172.16.{n2}.0⟧/24
http://⟦203.0.113.{n2}⟧/admin|ssh root@⟦{n2}.1{d2}.{n2}.{n2}⟧|It came from ⟦198.51.100.{n2}⟧.
服务器⟦{n2}.{n2}.{n2}.{n2}⟧无法访问|⟦{n2}[.]{n2}[.]{n2}[.]{n2}⟧|⟦10.1.{n2}.10⟧-⟦10.1.{n2}.99⟧
⟦192.168.001.0{d2}⟧|⟦{n2}.{n2}.{n2}.{n2}⟧ - - [10/Oct/2023:13:55:36]|ip=⟦{n2}.{n2}.{n2}.{n2}⟧&a
⟦2001:db8::{h4}⟧|⟦2001:0db8:{h4}:0000:0000:{h4}:{h4}:{h4}⟧|[⟦2607:f8b0:{h4}::{h3}⟧]:443
⟦fe80::{h4}:{h3}:{h4}:{h4}⟧%eth0|⟦2a03:{h4}:{h4}::⟧/48|⟦::ffff:192.0.2.{n2}⟧|⟦2001:DB8:{d4}::A{d2}⟧
⟦fd12:{h4}:{h4}:1::1⟧: refused|addr:⟦2001:db8:{h4}::{h2}⟧
""",
    "secret": """
⟦sk-{a48}⟧|⟦sk-proj-{t99}⟧|⟦sk-ant-api03-{t93}AA⟧|⟦sk-{h32}⟧|⟦AKIA{u16}⟧
aws_secret_access_key = ⟦{b40}⟧|⟦ASIA{u16}⟧,⟦{b40}⟧|⟦ghp_{a36}⟧|⟦github_pat_{a22}_{a59}⟧
⟦glpat-{t20}⟧|⟦xoxb-{d12}-{d13}-{a24}⟧|⟦hf_{a34}⟧
https://hooks.slack.com/services/⟦T{u8}/B{u10}/{a24}⟧|⟦sk_live_{a24}⟧|⟦whsec_{a32}⟧|⟦AIza{t35}⟧
⟦ya29.{t99}⟧|⟦npm_{a36}⟧|⟦pypi-AgEI{t80}⟧|⟦SG.{t22}.{t43}⟧|⟦SK{h32}⟧|TWILIO_AUTH_TOKEN=⟦{h32}⟧
⟦{a3}8Q~{a34}⟧|⟦gsk_{a52}⟧|AccountName=shop;AccountKey=⟦{b86}==⟧;EndpointSuffix=x
?sv=2022&sig=⟦{a43}%3D⟧|https://x.test/bot⟦{d10}:AA{t33}⟧/getMe|⟦M{a25}.{a6}.{t38}⟧
https://discord.com/api/webhooks/⟦{d18}/{t68}⟧|⟦eyJ{a33}.eyJ{t60}.{t43}⟧|密钥是⟦sk-{a48}⟧请保密
Authorization: Bearer ⟦{a32}⟧|-H "Authorization: Basic ⟦{a26}==⟧"|{"Authorization": "Token ⟦{h40}⟧"}
X-Api-Key: ⟦{h32}⟧|⟦-----BEGIN RSA {key}-----\\n{b64}\\n{b64}\\n{b22}==\\n-----END RSA {key}-----⟧
⟦-----BEGIN {key}-----⏎{b64}⏎{b30}⟧
⟦-----BEGIN OPENSSH {key}-----⏎{b70}⏎{b70}⏎{b6}⏎-----END OPENSSH {key}-----⟧
⟦-----BEGIN EC {key}----- {b64} {b12} -----END EC {key}-----⟧
⟦-----BEGIN PGP {key} BLOCK-----⏎Version: 2⏎⏎{b64}⏎{b20}⏎={b4}⏎-----END PGP {key} BLOCK-----⟧
postgres://app:⟦{a12}⟧@db.internal:5432/shop|redis://:⟦{a16}⟧@cache
mongodb+srv://ann:⟦{l5}@{d4}!⟧@c0.x.net/db|Server=db;User Id=sa;Password=⟦{a10}!⟧;
curl -u ann:⟦{a12}⟧ x.test|mysql -u root -p⟦{a12}⟧|--password ⟦{l6}{d3}⟧|api_key = "⟦{a32}⟧"
API_KEY=⟦{h32}⟧|client_secret: ⟦{t40}⟧|{"access_token": "⟦{a40}⟧"}
const apiKey = '⟦{h8}-{h4}-{h4}-{h4}-{h12}⟧';|{"password": "⟦{l8}⟧"}|DB_PASSWORD=⟦{l6}{d2}⟧
password: ⟦{a8}#{d2}⟧|<password>⟦{a12}⟧</password>|{"password": ⟦{n8}⟧}|my password is ⟦{l6}{d2}!⟧
The password for the admin account is "⟦{l9}⟧"|My API key is ⟦{a32}⟧|密码是⟦{l4}{d6}⟧
os.environ["SECRET_KEY"] = "⟦{a20}$({a20}⟧"|'password' => '⟦{a12}⟧'|**Password:** `⟦{a12}⟧`
?token=⟦{a24}⟧&page=2
""",
}
# Written after the rules, to find their limits. Some of these are knowingly left alone.
UNUSUAL = {
    "email": """
From: "Lee, Ann" <⟦{l3}.{l1}.{l6}@cs.{l5}.ac.at⟧>|cc=⟦{l7}@{l5}.com⟧;⟦{l7}@{l5}.org⟧|`⟦{l7}@{l6}.ai⟧`
E-Mail:⟦{l7}@t-online.de⟧|«⟦{l5}.{l5}@{l6}.fr⟧»|⟦{d8}+{l6}@users.noreply.github.com⟧
⟦{l5}={l5}@{l6}.com⟧|⟦{l4}&{l4}@{l6}.com⟧|⟦"{l5} {l5}"@{l6}.com⟧|⟦{l7} (at) {l6} (dot) co (dot) uk⟧
⟦{l7}{at}{l6}.de⟧|⟦{l7} at gmail.com⟧|⟦{l7}_at_{l6}_dot_com⟧|&lt;⟦{l7}@{l6}.com⟧&gt;
⟦δοκιμή{d2}@παράδειγμα.δοκιμή⟧|⟦प्रिया{d4}@{l6}.in⟧|อีเมล⟦{l7}@{l6}.co.th⟧ครับ|⟦{l7}@{l6}.COM⟧
⟦{l7}@{l5}.local⟧|⟦{l7}@{l6}.de⟧(privat)|⟦d'{l6}.{l4}@{l5}.it⟧|/home/⟦{l7}@{l5}.com⟧/files
⟦{l7}\\@{l6}.com⟧|⟦{l7}@{l6}.xn--p1ai⟧|ask ⟦{l7}@{l6}.com⟧'s manager|⟦{l6}@{d3}.net⟧?
⟦{l7}@{l5}.co⟧-based
""",
    "phone": """
⟦+1-(415)-{n3}-{d4}⟧|⟦(415)-{n3}-{d4}⟧|⟦415 - {n3} - {d4}⟧|⟦1 (800) {n3} {d4}⟧
⟦001-415-{n3}-{d4}x1234⟧|⟦+ 44 20 7{d3} {d4}⟧|⟦415·{n3}·{d4}⟧|⟦415-{n3} {d4}⟧
You can reach Dr. Patel at ⟦415{n3}{d4}⟧|Her number is ⟦415{n3}{d4}⟧|Text STOP to ⟦415{n3}{d4}⟧
{"phoneNumber": "⟦{n10}⟧"}|{"contact": {"cell_no": "⟦{n10}⟧"}}|<phone>⟦{n10}⟧</phone>|phone2=⟦{n10}⟧
phone = "⟦{n10}⟧"|{"to": "⟦+4917{d8}⟧"}|⟦+39 06 {n4} {d4}⟧|⟦+31 (0)6-1{d7}⟧|⟦06-1{d7}⟧
⟦+46 70-{d3} {d2} {d2}⟧|⟦+52 1 55 {n4} {d4}⟧|⟦+234 803 {d3} {d4}⟧|⟦+62 812-{d4}-{d4}⟧
⟦+27 82 {d3} {d4}⟧|⟦+380 (67) {d3}-{d2}-{d2}⟧|⟦0800 {n3} {d4}⟧|⟦01632 960{d3}⟧
⟦0 30 / {n2} {d2} {d2} {d2}⟧|⟦(0755) 8{d3} {d4}⟧|⟦400-8{d2}-{d4}⟧|⟦0120-{d3}-{d3}⟧|⟦03(3{d3}){d4}⟧
⟦098{d3} {d5}⟧|⟦(+91) 98{d8}⟧|⟦1300 {n3} {d3}⟧|⟦11 9{d4} {d4}⟧|T: ⟦{n4} {d4}⟧
Telefonnummer: ⟦0171{n7}⟧|Mon numéro est le ⟦06{n8}⟧|WhatsApp ⟦5511{n9}⟧|https://wa.me/⟦4479{n8}⟧
電話：⟦090{n8}⟧|⟦+86-139{d8}⟧。|📞 ⟦{n10}⟧|Phone number (home): ⟦{n10}⟧|**Phone:** ⟦{n10}⟧|⟦1-800-FLOWERS⟧
send_sms("⟦415{n3}{d4}⟧", "hi")|⟦(555) {d3}-{d4}⟧.|⟦+1 (555) 000-{d4}⟧
""",
    "card": """
card_number=⟦4{d15}⟧&cvv=123|⟦4{d3}–{d4}–{d4}–{d4}⟧|⟦4{d3}  {d4}  {d4}  {d4}⟧|⟦4{d3}_{d4}_{d4}_{d4}⟧
⟦4{d3}/{d4}/{d4}/{d4}⟧|⟦4{d3}⏎{d4}⏎{d4}⏎{d4}⟧|;⟦4{d15}⟧=2712101?|%B⟦51{d14}⟧^DOE/ANN|⟦4{d15}⟧/12/27
No.⟦52{d14}⟧|#⟦37{d13}⟧|1. ⟦4{d3} {d4} {d4} {d4}⟧|⟦4{d3}-{d4}-{d4}-{d4}⟧-1227|⟦2720{d12}⟧
⟦5018 {d4} {d4}⟧|⟦6062 82{d2} {d4} {d4}⟧|⟦38{d12}⟧|Amex: ⟦37{d1} {d6} {d6}⟧
pay for my order with ⟦4{d15}⟧|⟦4{d3} {d4}-{d4} {d4}⟧|⟦４１１１ {d4} {d4} {d4}⟧|{"pan":"⟦4{d18}⟧"}
⟦4{d15}⟧exp 12/27|CVV 123 exp 12 27 ⟦4{d15}⟧|card_⟦4{d15}⟧
""",
    "iban": """
⟦PT00 {d4} {d4} {d4} {d4} {d4} {d1}⟧|⟦SE00{d20}⟧.|⟦TR00 {d4} {d1}0{d2} {d4} {d4} {d4} {d2}⟧
⟦AE00 {d3} {d16}⟧|⟦BR00{d23}C1⟧|⟦RO00 BTRL {u4} {u4} {u4} {u4}⟧|⟦Gb00 Nwbk {d4} {d4} {d4} {d2}⟧
iban=⟦FI00{d14}⟧&x|⟦FR00 {d5} {d5} {d11} {d2}⟧|⟦IT 00 X {d5} {d5} {d12}⟧
⟦DE00.{d4}.{d4}.{d4}.{d4}.{d2}⟧|⟦DE00 {d4} {d4}⏎{d4} {d4} {d2}⟧|⟦ES00-{d4}-{d4}-{d2}-{d10}⟧
⟦NL00 INGB {d4} {d4} {d2}⟧ t.n.v.|⟦DE00{d18}⟧BIC|⟦LU00 {d4} {d4} {d4} {d4}⟧ EUR 100
⟦DK00 {d4} {d4} {d4} {d2}⟧,⟦CZ00{d20}⟧
""",
    "ip": """
inet ⟦10.{n2}.{n2}.{n2}⟧ netmask|X-Forwarded-For: ⟦{n2}.{n2}.1.{n2}⟧, ⟦{n2}.7.{n2}.{n2}⟧
⟦10.2.{n2}.{n2}⟧.443 > x|\\\\⟦192.168.{n2}.{n2}⟧\\share|host_⟦10.3.{n2}.{n2}⟧.log
IP⟦{n2}.{n2}.{n2}.{n2}⟧|ec2-⟦54-{n2}-{n2}-{n2}⟧.compute.amazonaws.com|⟦192\\.168\\.{n2}\\.{n2}⟧
if ip == "⟦{n2}.{n2}.{n2}.{n2}⟧":|routing table: ⟦10.9.{n2}.{n2}⟧|http%3A%2F%2F⟦10.4.{n2}.{n2}⟧%3A80
⟦2600:1f18:{h4}:{h4}:{h4}:{h4}:{h4}:{h4}⟧.|⟦64:ff9b::{h4}:{h4}⟧|IPv6:⟦2001:db8::{h4}:1⟧
⟦2001:4860:4860::{n4}⟧#53|⟦fc00::{h4}⟧/7|地址⟦240e:{h3}:{h4}::{h2}⟧不通|(⟦8.{n2}.{n2}.8⟧)
""",
    "secret": """
export OPENAI_API_KEY='⟦sk-svcacct-{t80}⟧'|⟦sk-or-v1-{h64}⟧|⟦gho_{a36}⟧@github.com
https://⟦{h40}⟧@github.com/a/b|⟦xapp-1-A{u10}-{d13}-{h64}⟧|⟦rk_test_{a60}⟧|⟦dop_v1_{h64}⟧
//registry.npmjs.org/:_authToken=⟦{h8}-{h4}-{h4}-{h4}-{h12}⟧|⟦EAA{a90}⟧|⟦sk_{h48}⟧|⟦re_{a8}_{a24}⟧
Ocp-Apim-Subscription-Key: ⟦{h32}⟧|SharedAccessKey=⟦{b43}=⟧|"SecretAccessKey": "⟦{b40}⟧"
"SessionToken": "⟦{b200}⟧"|Cookie: session=⟦{a32}⟧; a=b|client.login("ann", "⟦{l5}{d3}!⟧")
auth=("ann", "⟦{a12}⟧")|sshpass -p ⟦{a12}⟧ ssh x|PGPASSWORD=⟦{l10}⟧ psql
spring.datasource.password=⟦{a12}⟧|password:⟦{l5}{d3}⟧|Password - ⟦{l5}{d3}⟧
The wifi password is: ⟦{l5}{d4}⟧|I changed my password to ⟦Summer{d4}!⟧|my password's ⟦{l6}{d2}⟧
Passwort: ⟦{a10}⟧|pwd='⟦{l4} {l4} {d3}⟧'|password = ⟦{l9}⟧|  POSTGRES_PASSWORD: ⟦{l5}_{l5}_{d2}⟧
my PIN is ⟦{d6}⟧|password: ⟦${a11}⟧|define('DB_PASSWORD', '⟦{a14}⟧');
<add key="ApiKey" value="⟦{a32}⟧"/>|{"name": "API_TOKEN", "value": "⟦{a32}⟧"}
private static final String SECRET = "⟦{a24}⟧";|token := "⟦{h32}⟧"|Here's my token, ⟦{a40}⟧
API key (prod): ⟦{a32}⟧|GITHUB_TOKEN_CI=⟦{h40}⟧|JWT_SECRET=⟦{l6}-{l6}-{l6}-{d4}⟧
amqp://u:⟦{a6}%40{a6}⟧@mq|jdbc:mysql://h/db?user=a&password=⟦{a12}⟧&ssl=1
authorization: bearer ⟦{h32}⟧|WITH PASSWORD '⟦{a12}⟧';|secret: >⏎  ⟦{a40}⟧
⟦-----BEGIN ENCRYPTED {key}-----⏎  {b64}⏎  {b64}⏎  {b3}=⏎  -----END ENCRYPTED {key}-----⟧
⟦{b64}⏎{b64}⏎-----END RSA {key}-----⟧
""",
}


def spellings_in(lines: str) -> list[str]:
    return re.split(r"[|\n]", lines.strip("\n"))


def spell(kind: str, spelling: str, draw: random.Random) -> tuple[str, list[str]]:
    """Fill in a spelling. Returns the text, and the values in it."""
    text = spelling.replace("{key}", "PRIVATE KEY").replace("⏎", "\n")
    text = re.sub(
        r"\{([a-z])(\d+)\}", lambda each: "".join(draw.choices(ALPHABETS[each[1]], k=int(each[2]))), text
    )
    pieces = re.split("[⟦⟧]", text)
    pieces[1::2] = [with_checksum(kind, value) for value in pieces[1::2]]
    return "".join(pieces), pieces[1::2]


def with_checksum(kind: str, value: str) -> str:
    compact = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", value))
    if kind == "card":
        return value[:-1] + luhn.calc_check_digit(compact[:-1])
    if kind == "iban":
        return value.replace("00", iban.calc_check_digits(compact), 1)
    return value
